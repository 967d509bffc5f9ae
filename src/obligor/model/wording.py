"""A model's `reasons.toml`: each field's code, its name in plain words, and the sentences that can be said of it."""

import re
import tomllib
import zlib
from collections.abc import Collection, Iterator, Mapping
from itertools import count

import tomlkit

from obligor.errors import ModelError, did_you_mean
from obligor.execution.folders import WORDING
from obligor.features.plan import ROWS
from obligor.spec import CASES

type Wording = dict[str, str]  # A field's `code`, `name` and `text`, and its other sentences by key.

_HEADER = """\
# The code and wording of each reason. Edit them freely: no score depends on this file.
# `name` fills {name} in a field's sentences. Each other line is a sentence that the model can give.
# An edited `text` replaces the sentences that you leave as they are, except those about an absence.
# Fields that are given the same code become one reason.
"""
SENTENCES = {
    "text": "Higher risk associated with {name}",
    "high": "{name} too high",
    "low": "{name} too low",
    "long": "{name} too long",
    "short": "{name} too short",
    "yes": "{name} reported",
    "no": "No {name} reported",
    "recent": "{name} too recent",
    "old": "Too long since {name}",
    "soon": "{name} too soon",
    "distant": "{name} too far ahead",
    "rising": "{name} rising",
    "falling": "{name} falling",
    "peak": "{name} in the upper part of its past range",
    "trough": "{name} in the lower part of its past range",
    "uneven": "{name} too irregular",
    "many": "Too many {name}",
    "few": "Too few {name}",
    "varied": "Too many different values of {name}",
    "unvaried": "Too few different values of {name}",
    "frequent": "{name} too frequent",
    "infrequent": "{name} too infrequent",
    "long_history": "History of {name} too long",
    "short_history": "History of {name} too short",
    "many_recent": "Too large a share of recent {name}",
    "few_recent": "Too small a share of recent {name}",
    "often": "{name} too often {}",
    "seldom": "{name} too seldom {}",
    "lately": "{name} too recently {}",
    "not_lately": "Too long since {name} was {}",
    "never": "{name} never {}",
    "together": "Higher risk associated with {name} together with {}",
    "bad_before": "Poor record on an earlier account",
    "missing": "{name} not provided",
    "sparse": "Not enough information on {name}",
    "incomplete": "Too many details not provided",
    "none": "No {name} on file",
    "no_accounts": "No earlier account with a known outcome",
    "no_details": "Details by which to find earlier accounts not provided",
    "special": "{name} reported as {}",
    "unusual": "{name} outside the values that we can assess",
}
ABSENCES = {"missing", "sparse", "incomplete", "none", "no_accounts", "no_details", "special", "unusual"}
# Only short forms that mean one thing in lenders' data.
_SHORT_FORMS = (
    "acc=accounts,acct=account,accts=accounts,addr=address,amnt=amount,amt=amount,avg=average,bal=balance,"
    "cnt=number of,cr=credit,curr=current,delinq=delinquency,dpd=days past due,dt=date,dti=debt-to-income ratio,"
    "emp=employment,ext=external,fam=family,fico=FICO,inc=income,inq=inquiries,int rate=interest rate,"
    "ltv=loan-to-value ratio,max=maximum,min=minimum,mth=month,mths=months,num=number of,pct=percent,"
    "pmt=payment,prev=previous,pub rec=public records,pymnt=payment,revol=revolving,tot=total,txn=transaction,"
    "util=utilisation,yr=year,yrs=years,days birth=days since birth"
)
_IN_FULL = dict(pair.split("=") for pair in _SHORT_FORMS.split(","))
_SHORT_FORM = re.compile(rf"\b({'|'.join(_IN_FULL)})\b")
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[^\W\d_]{2})|(?<=[^\W\d_]{2})(?=\d)")


def plain(identifier: str) -> str:
    """A column's or a table's name as words: `revolUtil` and `REVOL_UTIL` become "revolving utilisation"."""
    words = " ".join(_WORD_BREAK.sub(" ", identifier).lower().split()) or identifier
    words = re.sub(r"^(flag|is|has) (?=.)", "", words)
    words = re.sub(r"^name (?=.+ (type|status)$)", "", re.sub(r"^(amt|code) (.+)", r"\2 \1", words))
    return _SHORT_FORM.sub(lambda found: _IN_FULL[found[1]], words).replace("of of", "of").removesuffix(" of")


def default_name(field: str) -> str:
    table, _, column = field.partition(".")
    if column != ROWS:
        return plain(column or table)
    return plain(table) if re.search("[^sui]s$", plain(table)) else f"{plain(table)} records"


def is_edited_text(field: str, text: str) -> bool:
    """Whether it is neither today's default nor the one that was written up to format 3."""
    table, _, column = field.partition(".")
    words = column.replace("_", " ").strip() or table
    words = words.capitalize() if words.isupper() else words[0].upper() + words[1:]
    former = words if table == CASES or not column else f"{words} ({table})"
    return text not in (SENTENCES["text"], f"Number and timing of {table} records" if column == ROWS else former)


def new_code(field: str, taken: Collection[str], *, in_order: bool) -> str:
    """It follows from the field's name, so that every fit gives the same. Older models numbered them in order."""
    start = zlib.crc32(field.encode())
    codes: Iterator[str] = (f"R{n + 1:02}" if in_order else f"R{(start + n) % 90_000 + 10_000}" for n in count())
    return next(code for code in codes if code not in taken)


def read_wording(content: bytes) -> dict[str, Wording]:
    try:
        blocks = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise ModelError(f"the model's {WORDING} is not valid TOML in UTF-8: {error}") from None
    known = ["code", "name", *SENTENCES]
    for field, block in blocks.items():
        where = f"the model's {WORDING}, block {field!r}"
        if not isinstance(block, dict) or "code" not in block or not all(isinstance(v, str) for v in block.values()):
            raise ModelError(f'{where}: it needs a `code`, and quotes around each value and in ["table.column"]')
        if unknown := [kind for key in block if (kind := key.partition(" ")[0]) not in known]:
            raise ModelError(f"{where}: no sentence is called {unknown[0]!r}; {did_you_mean(unknown[0], known)}")
    return blocks


def write_wording(wording: Mapping[str, Wording]) -> bytes:
    return (_HEADER + "\n" + tomlkit.dumps(wording)).encode()
