"""Guess from the name of a column or a file what it holds. Callers check these guesses against the values."""

import re
import unicodedata


def words(name: str) -> str:
    """Lower case with underscores: `InvoiceNo` and `invoice no` both give `invoice_no`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _plain(name: str) -> str:
    """Like `words`, but without accents and with `#` written as "no"."""
    letters = unicodedata.normalize("NFKD", name.replace("#", " no"))
    return words("".join(letter for letter in letters if not unicodedata.combining(letter)))


class Hint:
    """Tests whether a name contains one of the pattern's words."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(rf"(?:^|_)(?:{pattern})(?:_|$)")

    def __call__(self, name: str) -> bool:
        return bool(self._pattern.search(_plain(name)))


names_id = Hint(
    r"ids?|idx|key|u?uid|guid|ref|no$|nb?r$|number$|\w*nummer"
    r"|\w*(?:cust|customer|client|loan|account|user|member|app)id"
)
names_row_number = Hint(r"^(?:unnamed\w*|index|idx|(?:row|record|line|seq)(?:_?(?:id|no|nr|num|number))?)$")
names_code = Hint(r"code|codigo|num$|^(?:num_)?(?:cliente?|customer|kunde|member|borrower|cif)$")
names_target = Hint(r"target|label|y$")
names_bad = Hint(
    r"bad|default\w*|charged?_?off|writ(?:e|ten)_?off|delinquent|fraud\w*|late$|npl|serious_dlq\w*"
    r"|\w*ausfall|defaut|impaye|impago|moroso"
)
names_past = Hint(r"prev\w*|prior|past|former|hist\w*|on_file|had")
names_outcome = Hint(r"status|outcome|class|performance|creditability|result|risk|estado|statut")
names_good = Hint(
    r"good|paid|repaid|approved|accepted|creditability|creditworthy|performing|ok|gut|bueno|pagado|bon"
    r"|no|not|non|never|kein|sans"
)
names_cases = Hint(r"train\w*|applications?|originations?|loans?|cases|base|labels")
names_scoring = Hint(r"test\w*|new|score|scoring|holdout")
names_no_table = Hint(r"submission|answers|descriptions?|definitions|dictionary|read_?me|predictions")
names_date = Hint(
    r"\w*date|dt|day|time|timestamp|ts|month|period[eo]?|issued|opened|created|cutoff|at$|\w*datum|monat|fecha|mes|mois"
)
names_year = Hint(r"year|yr|jahr|ano|annee")
names_month = Hint(r"month|mth|monat|mes|mois")
names_cutoff = Hint(r"cutoff|app|appl\w*|decision|decided|issued?|origin\w*|antrag\w*|solicitud|demande")
names_snapshot = Hint(r"snap\w*|as_?of|obs\w*|extract\w*|report\w*|month|period[eo]?")
names_start = Hint(
    r"^(?:date|time|timestamp|datum|fecha)(?:_key)?$|(?:creat|open|start|fund|disburs|book|approv|grant|sign|submi|"
    r"request|octroi)\w*"
)
names_event = Hint(
    r"^date$|^time$|timestamp|booked|posted|trans\w*|event|statement|opened|created|start\w*|month|period"
)
names_birth = Hint(r"birth\w*|dob|born|geburt\w*|nacimiento|naissance")
names_other_time = Hint(
    r"last|next|close\w*|(?<!month_)(?<!period_)end\w*|default\w*|settle\w*|updated?|modified|earliest"
    r"|\w*ausfall\w*|(?:charged?|chg)_?off"
)
names_revision = Hint(r"updated?|modified|changed|\w*modstamp")
names_schedule = Hint(r"due|matur\w*|expir\w*|schedul\w*|planned|fae?llig\w*|vencimiento|echeance")
names_arrival = Hint(r"loaded|load|ingested|received|inserted|known|imported")
names_valid_from = Hint(r"(?:valid|eff\w*)_(?:from|start)")
names_valid_to = Hint(r"(?:valid|eff\w*)_(?:to|until|end)")


def unit_in(name: str) -> str | None:
    """The unit of a name such as `DAYS_CREDIT`."""
    found = re.search(r"(?:^|_)(hour|day|week|month|year)s?(?:_|$)", words(name))
    return found[1] if found else None


def subject(column: str) -> str:
    """What a key identifies: `dealer`, `DealerNo` and `id_dealer` all give `dealer`, and a bare `id` gives nothing."""
    if names_row_number(column):
        return ""
    marks = "id|key|no|nb?r|num|number|numero|ref|code|codigo"
    return re.sub(rf"^(?:{marks})_|(?:^|_)(?:{marks})$|(?<=...)(?:id|nummer)$", "", _plain(column)).replace("_", "")


def refers_to(column: str, table: str) -> bool:
    """Whether a name such as `loan_id` points at a table such as `loans` or `dim_loan`."""
    stem = subject(column)
    forms = {stem, f"{stem}s", f"{stem}es", f"{stem.removesuffix('y')}ies"}
    return bool(stem) and not forms.isdisjoint({_plain(table).replace("_", ""), _plain(table).rpartition("_")[2]})
