"""What a column's or a file's name suggests. A name only proposes; the values decide."""

import re


def words(name: str) -> str:
    """Lower case with underscores: `InvoiceNo` and `invoice no` both give `invoice_no`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


class Hint:
    """Tests whether a name holds one of some words."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(rf"(?:^|_)(?:{pattern})(?:_|$)")

    def __call__(self, name: str) -> bool:
        return bool(self._pattern.search(words(name)))


names_id = Hint(r"ids?|idx|key|uuid|guid|ref|no$|nr$|number$|(?:cust|customer|client|loan|account|user|member|app)id")
names_code = Hint(r"code|num$")
names_target = Hint(r"target|label|y$")
names_bad = Hint(r"bad|default\w*|charged?_?off|write_?off|delinquent|fraud\w*|late$|npl|serious_dlq\w*")
names_outcome = Hint(r"status|outcome|class|performance|creditability|result|risk")
names_good = Hint(r"good|paid|repaid|approved|accepted|creditability|creditworthy|performing")
names_cases = Hint(r"train\w*|applications?|loans?|cases|base|labels")
names_scoring = Hint(r"test|new|score|scoring|holdout")
names_no_table = Hint(r"submission|answers|descriptions?|definitions|dictionary|readme|scores|predictions")
names_date = Hint(r"date|dt|day|time|timestamp|month|period|issued|opened|created|cutoff|datum")
names_cutoff = Hint(r"cutoff|appl\w*|decision|decided|issued?|origin\w*|snapshot|as_of|observation")
names_event = Hint(
    r"^date$|^time$|timestamp|booked|posted|trans\w*|event|statement|opened|created|start\w*|month|period"
)
names_other_time = Hint(r"birth\w*|dob|born|last|next|closed?|end\w*|default\w*|settle\w*|updated?|modified|earliest")
names_schedule = Hint(r"due|matur\w*|expir\w*|schedul\w*|planned")
names_arrival = Hint(r"loaded|load|ingested|received|inserted|known|imported")


def unit_in(name: str) -> str | None:
    """The unit of a name such as `DAYS_CREDIT`."""
    found = re.search(r"(?:^|_)(hour|day|week|month|year)s?(?:_|$)", words(name))
    return found[1] if found else None


def refers_to(column: str, table: str) -> bool:
    """Whether a name such as `loan_id` points at a table such as `loans`."""
    stem = re.sub(r"_?(id|key|no|ref)$", "", words(column))
    return stem != words(column) and words(table) in (stem, f"{stem}s", f"{stem}es")
