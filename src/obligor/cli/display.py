"""What the terminal shows. Progress and errors go to standard error, results to standard output."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from obligor.errors import ObligorError

if TYPE_CHECKING:
    from obligor.drafting.draft import Asker, Draft, Question

_INTERRUPTED = 130


class _Steps(logging.Handler):
    """On a terminal, one line that updates. Elsewhere, a line for each step."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.progress, self.task = progress, progress.add_task("Starting")

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO or self.progress.disable:
            self.progress.console.out(record.getMessage(), highlight=False)
        else:
            self.progress.update(self.task, description=record.getMessage())


@contextmanager
def working() -> Iterator[Asker]:
    """Show progress, and turn the product's own errors into a message and an exit status.

    Yields what puts a question to the user, if one is at a terminal.
    """
    console, log = Console(stderr=True), logging.getLogger("obligor")
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    handler = _Steps(progress)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with progress.live if console.is_terminal else nullcontext():
            yield partial(_ask, progress)
    except ObligorError as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(error.exit_status) from None
    except KeyboardInterrupt:
        print("Interrupted. Nothing was written.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        log.removeHandler(handler)


def _ask(progress: Progress, question: Question) -> Any:
    if progress.disable or not sys.stdin.isatty() or not question.options:
        return question.marker
    progress.live.stop()
    options = {str(number): option for number, option in enumerate(question.options.items(), 1)}
    print(
        "",
        question.text,
        *(f"  {number}. {words}" for number, (words, _) in options.items()),
        sep="\n",
        file=sys.stderr,
    )
    prompt = f"{'Numbers' if question.takes_several else 'Number'}, or Enter to leave it open: "
    while True:
        print(prompt, end="", file=sys.stderr, flush=True)
        chosen = sys.stdin.readline().replace(",", " ").split()
        if {*chosen} <= {*options} and (question.takes_several or len(chosen) < 2):
            break
    progress.live.start()
    values = [options[number][1] for number in chosen]
    return question.marker if not values else values if question.takes_several else values[0]


def show_draft(draft: Draft, path: Path) -> None:
    from obligor.spec.loading import open_questions

    print(*draft.tree(), "", f"Wrote {path}", sep="\n")
    if questions := list(open_questions(draft.spec)):
        print("Before a fit, settle its marked lines:", *(f"  - {question}" for question in questions), sep="\n")
    print(f"Next: obligor fit {path} --out model")


def show_results(summary: Mapping[str, Any]) -> None:
    from obligor.model.policy import PLACEHOLDER
    from obligor.report.formats import figure
    from obligor.report.verdict import placeholder_warning

    h = summary["headline"]
    opening = "Backtest on" if "repeat" in summary else "On"
    print(f"{opening} {summary['sample']} ({h['cases']:,} cases, {h['bads']:,} bad):")
    print(f"  AUROC {figure(h['auroc'])} (95% interval {figure(h['auroc_low'])} to {figure(h['auroc_high'])})")
    print(f"  Gini {figure(h['gini'])}   KS {figure(h['ks'])}   log loss {figure(h['log_loss'])}")
    if lead := summary.get("comparison"):
        print(f"  Lead over {summary['champion']}: {figure(lead['lead'])} AUROC (paired p = {figure(lead['p_value'])})")
    if members := [
        f"{row['model']} {row['weight']:.0%}" for row in summary.get("leaderboard", [])[1:] if row["weight"]
    ]:
        folds = f"{summary['folds']} fold{'s' * (summary['folds'] > 1)}"
        print(f"Blend, from {folds} ({summary['scheme']}): {', '.join(members)}")
    if (rule := summary.get("threshold_rule")) == PLACEHOLDER:
        print(placeholder_warning(summary))
    elif rule:
        print(f"Declines from a probability of {figure(summary['threshold'], 'rate')}, which {rule}.")
    for reason, count in list(summary["waterfall"].items())[1:]:
        print(f"Left out: {count:,} ({reason})")
    for finding in summary.get("findings", []):
        if finding["severity"] == "suspect":
            print(f"Suspect: {finding['table']}.{finding['column']}: {finding['evidence']}")
    for note in summary["notes"]:
        print(f"Note: {note}")


def show_alerts(summary: dict[str, Any]) -> None:
    print(f"Status: {summary['status']} ({summary['score']['cases']:,} cases compared)")
    for alert in summary["alerts"]:
        print(f"  {alert['status']:12}{alert['subject']}: {alert['evidence']}")
    for note in summary["notes"]:
        print(f"Note: {note}")
