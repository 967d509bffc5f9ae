"""The commands and their options."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import obligor
from obligor.cli import STARTED, import_lightgbm_alone
from obligor.cli.display import show_alerts, show_draft, show_results, working
from obligor.errors import AuditStop, SpecError

_ALARM = 4

app = typer.Typer(
    help="From a lender's raw, time-stamped tables to a validated, explainable risk model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SpecFile = Annotated[Path, Argument(metavar="SPEC", help="The spec, a TOML file.")]
ModelFolder = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
OutFile = Annotated[Path, Option(metavar="FILE", help="Where to write. Its ending gives the format.")]
Tables = Annotated[
    list[str] | None, Option("--table", metavar="NAME=SOURCE", help="Read a table from here. May be repeated.")
]
AllowStale = Annotated[
    list[str] | None, Option(metavar="NAME", help="Accept this table though it looks out of date or incomplete.")
]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="The most memory to use, such as 4GB. Default: 70% of what is free.")
]
Spark = Annotated[str | None, Option(metavar="MASTER", help="Run on this Spark cluster.")]
Scratch = Annotated[
    Path | None, Option(metavar="FOLDER", help="Keep partitions and finished work here, to resume or repeat a run.")
]
Seed = Annotated[int, Option(min=0, help="The seed of everything random.")]


def _sources(pairs: list[str] | None, option: str = "--table", form: str = "NAME=SOURCE") -> dict[str, str]:
    if odd := [pair for pair in pairs or [] if "=" not in pair.partition("://")[0]]:
        raise SpecError(f"{option} {odd[0].partition('://')[0]}: write it as {form}")
    return dict(pair.split("=", 1) for pair in pairs or [])


def _version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"obligor {version('obligor')}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context, _: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False
) -> None:
    if (
        context.invoked_subcommand in ("audit", "fit", "policy", "predict", "evaluate", "monitor")
        and "--help" not in sys.argv
    ):
        import_lightgbm_alone()


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A folder of tables, or one file.")],
    target: Annotated[str | None, Option(metavar="COLUMN", help="The outcome. Default: found from the tables.")] = None,
    out: Annotated[Path | None, Option(metavar="SPEC", help="Where to write. Default: FOLDER/spec.toml.")] = None,
) -> None:
    """Write a commented spec for a folder of tables."""
    with working() as ask:
        from obligor.drafting import draft_spec, spec_path, write_draft

        path = spec_path(folder, out)
        write_draft(draft := draft_spec(folder, {"target": target}, ask), path)
    show_draft(draft, path)


@app.command()
def audit(
    spec: SpecFile,
    cases: Annotated[
        str | None, Option(metavar="FILE", help="Cases to be scored, to compare with the training cases.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    memory: Memory = None,
    spark: Spark = None,
    scratch: Scratch = None,
) -> None:
    """Look for leaks. The exit status is 3 if a finding would stop a fit."""
    with working():
        found = obligor.audit_spec(spec, cases, memory=memory, spark=spark, scratch=scratch)
    print(found.to_json() if as_json else found)
    raise typer.Exit(AuditStop.exit_status if found.stops else 0)


@app.command()
def features(
    spec: Annotated[Path, Argument(metavar="SPEC|MODEL", help="A spec, or a model's folder.")],
    out: OutFile,
    cases: Annotated[str | None, Option(metavar="FILE", help="With a model: the cases.")] = None,
    table: Tables = None,
    allow_stale: AllowStale = None,
    describe: Annotated[Path | None, Option(metavar="FILE", help="Also write each feature's description here.")] = None,
    memory: Memory = None,
    spark: Spark = None,
    scratch: Scratch = None,
) -> None:
    """Write the features that a spec proposes, or those that a model reads."""
    with working():
        from obligor.api.features import descriptions, planned, spec_or_model
        from obligor.execution.context import ExecutionContext
        from obligor.sources.outputs import check_are_distinct, paths_of
        from obligor.sources.writing import writer_for

        subject = spec_or_model(spec)
        inputs = paths_of(
            [spec, subject] if isinstance(subject, obligor.Spec) else subject.paths, cases, _sources(table)
        )
        check_are_distinct(out, describe)
        write, write_descriptions = writer_for(out, inputs), describe and writer_for(describe, inputs)
        with ExecutionContext(memory, spark, scratch) as context:
            job = planned(subject, cases, _sources(table), allow_stale or (), context)
            count = write(job.batches(context))
        if write_descriptions:
            write_descriptions(descriptions(job.nodes))
    print(f"Wrote {len(job.nodes):,} features for {count:,} cases to {out}")


@app.command()
def fit(
    spec: Annotated[str, Argument(metavar="SPEC|FILE", help="A spec; or, with --target, a table of cases.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The folder for the model and its report.")] = Path("model"),
    target: Annotated[str | None, Option(metavar="COLUMN", help="Without a spec: the outcome.")] = None,
    positive: Annotated[
        list[str] | None, Option(metavar="VALUE", help="With --target: a value that counts as bad. May be repeated.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="With --target: the cutoff. Default: found.")] = None,
    horizon: Annotated[
        str | None, Option(metavar="TIME", help="With --target: how long an outcome takes to be known, such as 6mo.")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Time for the whole command, such as 120s. Default: by the data.")
    ] = None,
    seed: Seed = 0,
    learners: Annotated[
        str | None, Option(metavar="NAMES", help="Only these learners, such as lightgbm,logistic.")
    ] = None,
    work: Annotated[
        str | None,
        Option(metavar="N", help="Try this many candidates whatever the time, so that the run repeats exactly."),
    ] = None,
    start_from: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Retrain on this model's features.")
    ] = None,
    bins: Annotated[
        Path | None, Option(metavar="FILE", help="With --from a scorecard: its edited table, to find new points for.")
    ] = None,
    recalibrate: Annotated[
        bool, Option("--recalibrate", help="With --from: keep its members too, and only recalibrate.")
    ] = False,
    export_cases: Annotated[
        Path | None, Option(metavar="FILE", help="Write each case's sample, fold, label and score here.")
    ] = None,
    memory: Memory = None,
    spark: Spark = None,
    scratch: Scratch = None,
) -> None:
    """Audit the data, fit a model, and write its report."""
    with working() as ask:
        from obligor.api.request import spec_for

        checked = spec_for(spec, {"target": target, "positive": positive, "time": time, "horizon": horizon}, ask)
        if recalibrate and (start_from is None or export_cases):
            raise SpecError("--recalibrate needs --from MODEL, and has no folds for --export-cases")
        if recalibrate and bins:
            raise SpecError("--bins estimates the points again, which --recalibrate would keep; give only one")
        export = export_cases and _case_exporter(export_cases, out, [spec, checked, bins])
        if recalibrate and start_from:
            model = obligor.recalibrate(start_from, checked, out, memory=memory, spark=spark, scratch=scratch)
        else:
            names = None if learners is None else learners.lower().replace(",", " ").split()
            model = obligor.fit(
                checked,
                out,
                budget=budget,
                seed=seed,
                learners=names,
                work=work,
                start_from=start_from,
                bins=bins,
                started=STARTED,
                memory=memory,
                spark=spark,
                scratch=scratch,
            )
        if export:
            export(model)
    show_results(model.summary)
    print(f"Saved the model, with {len(model.features):,} features, to {out}. Its report is {out / 'report.html'}")


def _case_exporter(path: Path, out: Path, inputs: list[Any]) -> Callable[[obligor.Model], None]:
    """Check the two files of `--export-cases` now, and return what writes them."""
    from obligor.execution.files import replacing
    from obligor.execution.folders import is_model_file
    from obligor.sources.outputs import check_output, paths_of
    from obligor.sources.writing import writer_for

    target, hashes = path.resolve(), path.with_name(f"{path.name}.inputs.json")
    if out.resolve().is_relative_to(target) or (target.parent == out.resolve() and is_model_file(target.name)):
        raise SpecError(f"--export-cases {path}: the model in {out} needs this name; choose another")
    write = writer_for(path, paths_of(inputs))
    check_output(hashes, paths_of(inputs))

    def export(model: obligor.Model) -> None:
        assert model.training_cases is not None
        write(model.training_cases)
        with replacing(hashes) as draft:
            draft.write_text(json.dumps(model.summary["inputs"], indent=1))

    return export


@app.command()
def policy(
    model: ModelFolder,
    spec: Annotated[
        Path, Option("--spec", metavar="SPEC", help="A spec, or a file with only its [decision] and [grades].")
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The folder for the model with the new policy.")],
    memory: Memory = None,
    spark: Spark = None,
    scratch: Scratch = None,
) -> None:
    """Change a model's cut-off, refer band, rules and grades. No probability changes."""
    with working():
        revised = obligor.set_policy(model, spec, out, memory=memory, spark=spark, scratch=scratch)
    show_results(revised.summary)
    print(f"Saved the model to {out}. What its policy does is in {out / 'report.html'}")


@app.command()
def predict(
    model: ModelFolder,
    out: OutFile,
    cases: Annotated[
        str | None, Option(metavar="FILE", help="The cases. A model built from an event log can make its own.")
    ] = None,
    table: Tables = None,
    reasons: Annotated[bool, Option("--reasons", help="Add the decision, and up to four adverse reasons.")] = False,
    reasons_if_declined: Annotated[
        bool, Option("--reasons-if-declined", help="As --reasons, but quicker: explain only the declined cases.")
    ] = False,
    decisions: Annotated[
        bool, Option("--decisions", help="Add the points, the grade, the decision and the flags.")
    ] = False,
    peers: Annotated[str | None, Option(metavar="FILE", help="Take statistics within groups from these cases.")] = None,
    cutoff: Annotated[
        str | None, Option(metavar="DATE", help="Without --cases: score this cutoff. Default: the coming one.")
    ] = None,
    top: Annotated[int | None, Option(metavar="K", min=1, help="Keep only each customer's K highest scores.")] = None,
    top_per: Annotated[
        str | None, Option(metavar="COLUMN", help="With --top: the customer. Default: the first id column.")
    ] = None,
    allow_stale: AllowStale = None,
    swap: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Replace this piece of every table's path. May be repeated.")
    ] = None,
    columns: Annotated[
        str | None,
        Option(metavar="NAMES", help="Write only these, of the scores' and the cases' own, such as id,PD=probability."),
    ] = None,
    memory: Memory = None,
    spark: Spark = None,
    scratch: Scratch = None,
) -> None:
    """Score cases from their raw tables."""
    with working():
        from obligor.sources.outputs import paths_of
        from obligor.sources.swapping import swapped_sources
        from obligor.sources.writing import writer_for

        opened, swaps = obligor.load(model), _sources(swap, "--swap", "OLD=NEW")
        swapped = swapped_sources(opened.plan.spec, swaps)
        write = writer_for(out, paths_of(opened.paths, cases, _sources(table), peers, swapped))
        scores = opened.predict_batches(
            cases,
            _sources(table),
            reasons="declined" if reasons_if_declined else reasons,
            decisions=decisions,
            peers=peers,
            cutoff=cutoff,
            top=top,
            top_per=top_per,
            allow_stale=allow_stale or (),
            swap=swaps,
            columns=columns.split(",") if columns else (),
            memory=memory,
            spark=spark,
            scratch=scratch,
        )
        count = write(scores)
    print(f"Wrote {count:,} scores to {out}")


def _model_to_report(folder: Path, out: Path | None, cases: str, tables: list[str] | None) -> obligor.Model:
    """Open a model, and check before the work that the report on it can go to `out`."""
    from obligor.report import check_report_path
    from obligor.sources.outputs import paths_of

    model = obligor.load(folder)
    if out:
        check_report_path(out, paths_of(model.paths, cases, _sources(tables)))
    return model


@app.command()
def evaluate(
    model: ModelFolder,
    cases: Annotated[str, Option(metavar="FILE", help="Cases with their outcomes.")],
    table: Tables = None,
    allow_stale: AllowStale = None,
    against: Annotated[
        str | None, Option(metavar="COLUMN|MODEL", help="The champion: a score column of the cases, or a model.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the report here, as .html, .xlsx or .json.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print all results as JSON.")] = False,
    memory: Memory = None,
    spark: Spark = None,
    scratch: Scratch = None,
) -> None:
    """Judge a model on labelled cases, alone or against a champion."""
    with working():
        report = obligor.evaluate(
            _model_to_report(model, out, cases, table),
            cases,
            _sources(table),
            against=against,
            allow_stale=allow_stale or (),
            memory=memory,
            spark=spark,
            scratch=scratch,
        )
        if out:
            report.save(out)
    print(report.to_json()) if as_json else show_results(report.summary)


@app.command()
def scorecard(
    model: ModelFolder,
    out: Annotated[Path, Option(metavar="FILE", help="A .sql file for the query, or any table format for the points.")],
) -> None:
    """Export the points table of a scorecard or a glass box, or its SQL."""
    with working():
        from obligor.execution.files import replacing
        from obligor.sources.outputs import check_output
        from obligor.sources.writing import writer_for

        opened = obligor.load(model)
        manifest = opened.manifest
        check_output(out, opened.paths)
        if manifest.scorecard is None:
            raise SpecError(f"{model} is a blend, not a scorecard; fit one with --learners scorecard or gam")
        if out.suffix.lower() == ".sql":
            with replacing(out) as draft:
                draft.write_text(manifest.scorecard.sql(manifest.plan.spec.cases.id or ["row"]), encoding="utf-8")
        else:
            writer_for(out)(manifest.scorecard.table({node.name: node for node in opened.plan.features}))
    print(f"Wrote {len(manifest.scorecard.characteristics)} characteristics to {out}")


@app.command()
def serve(
    model: ModelFolder,
    host: Annotated[str, Option(help="Anything but loopback needs the variable OBLIGOR_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    table: Tables = None,
    cases: Annotated[str | None, Option(metavar="FILE", help="Cases that can then be scored by their id.")] = None,
    peers: Annotated[str | None, Option(metavar="FILE", help="Take statistics within groups from these cases.")] = None,
    allow_stale: AllowStale = None,
    workers: Annotated[int, Option(min=1, max=256, help="How many processes.")] = 1,
    log: Annotated[str | None, Option(metavar="FILE", help="Append each decision here, as a line of JSON.")] = None,
) -> None:
    """Score cases over HTTP."""
    with working():
        from obligor.service.server import prepare_server
        from obligor.service.settings import Settings

        settings = Settings(
            model=str(model), tables=_sources(table), cases=cases, peers=peers, allow_stale=allow_stale or [], log=log
        )
        run = prepare_server(settings, host, port, workers)
    run()


@app.command()
def monitor(
    model: ModelFolder,
    cases: Annotated[str, Option(metavar="FILE", help="New cases, with or without outcomes.")],
    out: Annotated[Path, Option(metavar="REPORT", help="Write the report here, as .html, .xlsx or .json.")],
    table: Tables = None,
    as_of: Annotated[
        str | None, Option(metavar="DATE", help="Outcomes are known up to here. Default: the data's latest date.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print all results as JSON.")] = False,
    memory: Memory = None,
    spark: Spark = None,
    scratch: Scratch = None,
) -> None:
    """Compare new cases with the training cases. The exit status is 4 if something calls for action."""
    with working():
        report = obligor.monitor_model(
            _model_to_report(model, out, cases, table),
            cases,
            _sources(table),
            as_of=as_of,
            memory=memory,
            spark=spark,
            scratch=scratch,
        )
        report.save(out)
    print(report.to_json()) if as_json else show_alerts(report.summary)
    raise typer.Exit(_ALARM if report.summary["status"] == "act" else 0)


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to put the tables, the model and the scores.")] = Path(
        "obligor-demo"
    ),
    applications: Annotated[int, Option(min=1000, help="How many to simulate.")] = 20_000,
    budget: Annotated[str, Option(metavar="TIME", help="Time for the fit.")] = "30s",
    seed: Seed = 0,
) -> None:
    """Simulate a lender, fit a model, and score its newest applications."""
    with working():
        from obligor.demo.tour import run_demo

        tour = run_demo(out, applications, budget, seed)
    show_results(tour.model.summary)
    print(
        f"On the new simulated applications: AUROC {tour.auroc:.3f}, "
        f"where the true probabilities reach {tour.best_possible:.3f}"
    )
    print(
        f"Open {out / 'model' / 'report.html'}. The spec is {out / 'spec.toml'}, "
        f"and the scores are in {out / 'scores.csv'}"
    )
