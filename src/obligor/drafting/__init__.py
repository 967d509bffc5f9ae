"""Draft a spec from a folder of tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from obligor.drafting.cases import cases_with_labels, find_cases, find_decisions, scoring_files
from obligor.drafting.columns import date_rows, find_missing, find_scheduled, later_outcomes, spell_dates
from obligor.drafting.draft import Asker, Draft, Section, leave_open
from obligor.drafting.inventory import TableSample, are_mismatched_shards, take_inventory
from obligor.drafting.links import link_tables, unused_ids, why_unlinked
from obligor.errors import DataError
from obligor.execution.files import replacing
from obligor.execution.progress import notice, step
from obligor.sources.frames import fold
from obligor.sources.outputs import check_output, paths_of
from obligor.spec.addresses import is_url, refuse_password


def draft_spec(source: Any, given: Mapping[str, Any], ask: Asker = leave_open) -> Draft:
    """Draft a spec for a folder, a file or a frame. `given` holds the keys of [cases] that the user has set."""
    refuse_password(source)
    is_path = isinstance(source, str | os.PathLike) and not is_url(source) and Path(source).exists()
    tables, left_out = take_inventory(Path(source).absolute() if is_path else source)
    if not tables:
        return Draft([], left_out)
    cases, labels = find_cases(tables, given, ask), list[Section]()
    step("Linking the tables")
    sections, unlinked, others = _link_to_cases(cases, tables)
    if not given.get("time") and (decisions := find_decisions(cases, sections)):
        cases, *labels = cases_with_labels(decisions, cases, given)
        sections, unlinked, others = _link_to_cases(cases, [table for table in tables if table is not labels[0].table])
    outcome = str(cases.lines.get("target"))
    for section in sections:
        if section.parent and section.is_kept:
            date_rows(section)
        if not section.is_kept:
            left_out[section.name] = "you left it out" if section.is_declined else "its parent was left out"
            continue
        if any(are_mismatched_shards(section.table, other) for other in tables):
            section.advice.append("This seems a shard, but its fellows have other columns, so it is read apart.")
        spell_dates(section)
        find_scheduled(section)
        ignored = [*unused_ids(section, sections), *section.table.unreadable, *later_outcomes(section)]
        if section.parent:  # A copy of the target in a linked table would leak, whatever its row's date.
            ignored += [name for name in section.table.columns if fold(name) == fold(outcome)]
        section.put("ignore", list(dict.fromkeys(ignored)), "These never become features.")
        find_missing(section, {outcome, *ignored, *section.id_columns})
    left_out |= {table.name: why for table, why in others.items()}
    left_out |= {table.name: why_unlinked(table, sections) for table in unlinked}
    for section in labels:
        spell_dates(section)
        section.put("ignore", section.table.unreadable)
    return Draft([section for section in [*sections, *labels] if section.is_kept], left_out)


def _link_to_cases(
    cases: Section, tables: list[TableSample]
) -> tuple[list[Section], list[TableSample], dict[TableSample, str]]:
    """Link the tables. Returns the sections, the tables that have no link, and those that belong to other cases."""
    others = scoring_files(cases, tables)
    return *link_tables(cases, [t for t in tables if t is not cases.table and t not in others]), others


def spec_path(source: Path, out: Path | None) -> Path:
    """Where to write the spec for `source`: `out` if it is safe to write, or by default an unused name."""
    refuse_password(source)
    if out is None:
        folder = source if source.is_dir() else source.parent
        out = _unused_path((folder if os.access(folder, os.W_OK) else Path()) / "spec.toml")
    elif out.is_file() and out.resolve().suffix.lower() != ".toml" and out.stat().st_size:
        raise DataError(f"cannot write {out}: it exists and is not a spec; choose a name that ends in .toml")
    check_output(out, paths_of(source))
    return out


def write_draft(draft: Draft, out: Path) -> None:
    """Write the draft. A different spec that is already there is kept as a numbered copy."""
    text = draft.to_toml(out.absolute().parent)
    with replacing(out) as new:
        new.write_text(text, encoding="utf-8")
        if out.is_file() and out.read_bytes() not in (b"", new.read_bytes()):
            notice(f"The earlier {out.name} is now {out.copy(_unused_path(out)).name}.")


def _unused_path(path: Path) -> Path:
    number, free = 1, path
    while free.exists(follow_symlinks=False):
        number += 1
        free = path.with_stem(f"{path.stem}-{number}")
    return free


def init(
    folder: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, target: str | None = None
) -> Path:
    """Draft a commented spec from a folder of tables.

    The draft names the table of cases, its target, cutoff and id, the keys that link the other tables, and the
    columns that date their rows. These are guesses from the columns' names and values, so read it before fitting.
    A choice that the data cannot settle is written as a question, and `fit` refuses the spec until it is answered.

    Parameters
    ----------
    folder : str or path-like
        The folder that holds the tables, or a single file. Subfolders, the sheets of a workbook and the tables of
        an SQLite file are searched too. The draft's opening comment lists the tables that were left out, and why.
    out : str or path-like, optional
        Where to write the spec. A different spec that is already there is kept as a numbered copy. By default the
        spec goes beside the tables, or in the working directory if their folder is read-only, under the first free
        name of ``spec.toml``, ``spec-2.toml`` and so on.
    target : str, optional
        The outcome column. The table that has it becomes the cases. By default it is guessed.

    Returns
    -------
    pathlib.Path
        The spec that was written, to be passed to `fit`.

    Raises
    ------
    DataError
        If `folder` does not exist, no table has the `target` column, or `out` would overwrite data.

    Examples
    --------
    >>> import tomllib
    >>> from pathlib import Path
    >>> import obligor
    >>> from obligor.demo.lender import simulate
    >>> _ = simulate(1000).write(Path("data"), ending="csv")
    >>> path = obligor.init("data", "draft.toml", target="defaulted")
    >>> spec = tomllib.loads(path.read_text(encoding="utf-8"))
    >>> spec["cases"]["source"]
    'data/applications.csv'
    >>> spec["tables"]["payments"]["parent"]
    'contracts'
    """
    path = spec_path(Path(folder), None if out is None else Path(out))
    write_draft(draft_spec(folder, {"target": target}), path)
    return path
