"""Check every reason of every declined case against the raw tables, with none of Obligor's own feature code.

    python benchmarks/reason_check.py SPEC CASES [--model FOLDER] [--show 50]

Without --model it fits one. The tables must be Parquet: the cases, lookups, and histories dated by month.
A reason fails if

- its evidence cannot be worked out here, or differs from what the raw rows give;
- its sentence claims an absence that is not there, or the reverse;
- it says too much of something that is low among the training cases, or the reverse;
- training cases with such a value went bad clearly less often than the others.

The exit status is 1 if any reason fails.
"""

import argparse
import re
import tempfile
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

import obligor

MORE = r"too (high|long|often|frequent|irregular)|^Too (many|long since|large a share)|rising|^(?!No ).* reported$"
LESS = r"too (low|short|seldom|recent|recently|infrequent)\b|^Too (few|small a share)|falling|^No .* reported$"
ABSENT = r"not provided$|^Not enough information| never '| reported as code"
CLEAR = 3  # In standard errors.


class Tables:
    """The training cases and then the new ones, with what each could see at its cutoff."""

    def __init__(self, spec_path, cases_path):
        self.spec = tomllib.loads(spec_path.read_text())
        block = self.spec["cases"]
        train, new = pl.read_parquet(spec_path.parent / block["source"]), pl.read_parquet(cases_path)
        self.bad, self.cutoff = train[block["target"]].to_numpy(), pl.col(block["time"])
        self.cases = pl.concat([train, new], how="diagonal_relaxed").with_row_index("case")
        self.histories, self.lookups = {}, {}
        for name, link in self.spec.get("tables", {}).items():
            rows = pl.read_parquet(spec_path.parent / link["source"])
            if "time" in link:
                rows = self.cases.select("case", link["key"], self.cutoff).join(rows, link["key"])
                rows = rows.rename({link["time"]: "time"})
                self.histories[name] = rows.filter(pl.col("time").dt.offset_by("1mo") <= self.cutoff).sort("time")
            else:
                self.lookups[name] = [column for column in rows.columns if column != link["key"]]
                self.cases = self.cases.join(rows.unique(link["key"]), link["key"], "left", maintain_order="left")
        self.values = cache(self._values)

    def _values(self, words):
        """A feature for every case from its description, or None if that is not understood."""
        name = re.sub(r"(?i)^days since | of the \w+$", "", words)
        if name in self.cases.columns:
            return self._column(name, self.spec.get("tables", {}).get(words.rpartition(" of the ")[2], {}))
        for word, operation in ((" over ", pl.Series.__truediv__), (" minus ", pl.Series.__sub__)):
            one, _, other = words.partition(word)
            if other and (top := self.values(one)) is not None and (bottom := self.values(other)) is not None:
                made = operation(top, bottom)
                return made.set(~made.is_finite().fill_null(False), None)
        if found := re.fullmatch(r"(.+) in (\w+)(?:, last (\d+) (month|year)s?)?", words):
            return self._statistic(found[1][0].lower() + found[1][1:], *found.groups()[1:])
        return None

    def _column(self, name, link):
        column = self.cases[name]
        if column.dtype == pl.Date:
            return self.cases.select((self.cutoff - pl.col(name)).dt.total_days().cast(float)).to_series()
        if column.dtype.is_numeric():
            return column.replace(link.get("missing", []), None).cast(float)
        text = (
            column.str.replace_all(r"\s+", " ")
            .str.strip_chars()
            .str.strip_chars_end(". ")
            .str.to_lowercase()
            .replace(["", "n/a"], None)
        )
        if text.str.contains(r"^[<>]? ?\d+\+?( years?| months?)?$").mean() > 0.99:
            return text.str.extract(r"(\d+)").cast(float) - 0.5 * text.str.starts_with("<")
        return text

    def _statistic(self, words, table, count, unit):
        rows, age = self.histories[table], (self.cutoff - pl.col("time")).dt.total_days()
        if count:
            rows = rows.filter(
                pl.col("time") >= self.cutoff.dt.offset_by(f"-{count}{'mo' if unit == 'month' else 'y'}")
            )
        if found := re.fullmatch(r"(.*?) ?with (\w+) equal to (.+)", words):
            has, weight = pl.col(found[2]).str.to_lowercase() == found[3], 0.5 ** pl.int_range(pl.len()).reverse()
            statistic = {
                "share of rows": has.mean(),
                "total of rows": has.sum(),
                "recency-weighted average share of rows": (has * weight).sum() / weight.sum(),
                "days since the last row": age.filter(has).min(),
            }.get(found[1])
        elif found := re.fullmatch(r"(latest|most common|number of different) (\w+)", words):
            label = pl.col(found[2]).str.to_lowercase()
            statistic = {"latest": label.last(), "most common": label.mode().min()}.get(found[1], label.n_unique())
        else:
            statistic = {
                "number of rows": pl.len(),
                "days since the first of the rows": age.max(),
                "days since the last of the rows": age.min(),
            }.get(words)
        if statistic is None:
            return None
        found = rows.group_by("case").agg(value=statistic)
        values = self.cases.select("case").join(found, "case", "left", maintain_order="left")["value"]
        values = values.fill_null(0) if words.startswith("number of") else values
        return values.cast(float) if values.dtype.is_numeric() else values

    def earlier_outcomes(self, table):
        """For every case: whether it has details, how many training cases share them all, and how many went bad."""
        details = [self.values(f"{column} of the {table}") for column in self.lookups[table]]
        known = pl.DataFrame([*details, self.cases[self.spec["cases"]["target"]].alias("_bad")])
        same = [each.name for each in details]
        count, bads = pl.col("_bad").count().over(same), pl.col("_bad").sum().over(same)
        return known.select(has_details=pl.any_horizontal(pl.col(same).is_not_null()), count=count, bads=bads)


def is_clearly_safer(bad, like, among):
    one, rest = bad[like & among], bad[~like & among]
    if not (len(one) and len(rest)):
        return False
    return rest.mean() - one.mean() > CLEAR * bad.std() * np.sqrt(1 / len(one) + 1 / len(rest))


def direction(text, words, field, train):
    """Which way the sentence says that the evidence lies: 1, -1, or 0 if it does not say."""
    way = bool(re.search(MORE, text)) - bool(re.search(LESS, text))
    if " relative to " in text and field.partition(".")[2] not in re.split(" over | minus ", words)[0].split():
        way = -way  # It speaks of the second of the two.
    is_counted_back = re.search("too (long|short)", text) and train.dtype.is_numeric() and train.max() <= 0
    return -way if is_counted_back else way


def fault_in_claim(tables, words, text, field, value):
    train = tables.values(words)[: len(tables.bad)]
    is_present = train.is_not_null().to_numpy()
    if (value is None) != bool(re.search(ABSENT, text)):
        return "wrong about an absence"
    if "outside the values" in text:
        return "the value is a common one" if (train == value).sum() >= 30 else None
    if value is None:
        return "the safer side" if is_clearly_safer(tables.bad, ~is_present, True) else None
    if re.fullmatch("No .* on file", text):
        return "there are rows" if value else None
    way = direction(text, words, field, train)
    if isinstance(value, str):
        if way and value not in {1: ("y", "yes", "true"), -1: ("n", "no", "false")}[way]:
            return "the wrong answer"
        like = train == value
    elif text.endswith(" reported") and is_present.mean() < 0.5:
        return "the safer side" if is_clearly_safer(tables.bad, is_present, True) else None
    elif way:
        like = way * train >= way * value
        # Cases with the very same value may be many, so only those beyond it can show that it is ordinary.
        if (way * train > way * value).mean() > 0.6 or like.all():
            return "the wrong direction"
    else:
        like = (train - value).abs() <= (train - value).abs().quantile(0.1)
    return "the safer side" if is_clearly_safer(tables.bad, like.fill_null(False).to_numpy(), is_present) else None


def faults(tables, reasons, field_of):
    claim, earlier = cache(lambda *each: fault_in_claim(tables, *each)), cache(tables.earlier_outcomes)
    for case, code, text, detail in reasons:
        words, _, quoted = detail.partition(": ")
        if found := re.fullmatch(r"Bad rate of earlier cases with the very same (\w+) details", words):
            has_details, count, bads = earlier(found[1]).row(case)
            is_true = bads > 0 if text.startswith("Poor record") else count == 0
            is_true = not has_details if "not provided" in text else has_details and is_true
            yield None if is_true else "wrong about earlier accounts"
        elif (values := tables.values(words)) is None:
            yield "evidence not understood"
        else:
            value = values[case]
            if isinstance(value, float) and re.fullmatch(r"[-\d,.e+]+", quoted):
                is_same = np.isclose(float(quoted.replace(",", "")), value, rtol=1e-3, atol=1e-9)
            else:
                is_same = quoted.startswith(("missing", "code ", "no rows")) if value is None else quoted == value
            yield claim(words, text, field_of[code], value) if is_same else f"the raw value is {value!r}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spec", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--model", type=Path, help="A model of this spec, with its default wording.")
    parser.add_argument("--show", type=int, default=0, help="Print this many reasons, drawn at random.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as spare:
        if not args.model:
            obligor.fit(args.spec, spare, budget="30s", work=11)
        folder = args.model or Path(spare)
        scores = obligor.load(folder).predict(args.cases, reasons="declined")
        field_of = {each["code"]: name for name, each in tomllib.loads((folder / "reasons.toml").read_text()).items()}
    tables = Tables(args.spec, args.cases)
    declined = scores.with_row_index("case", offset=len(tables.bad)).filter(decision="decline")
    ranks = (declined.select("case", f"code_{n}", f"reason_{n}", f"detail_{n}").drop_nulls() for n in range(1, 5))
    reasons = [row for rank in ranks for row in rank.rows()]
    found = list(faults(tables, reasons, field_of))
    for at in np.random.default_rng(0).permutation(len(reasons))[: args.show]:
        print(f"{reasons[at][2]}  [{reasons[at][3]}]")
    failed = [(fault, *reason[2:]) for fault, reason in zip(found, reasons, strict=True) if fault]
    for (fault, text, detail), count in Counter(failed).most_common(20):
        print(f"FAILS {count:,} times, {fault}: {text}  [{detail}]")
    unexplained = declined["reason_1"].null_count()
    print(f"{len(declined):,} declined, {unexplained} with no reason; {len(reasons):,} reasons, {len(failed):,} fail")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
