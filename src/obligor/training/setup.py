"""From the labelled cases to a problem that the search can work on."""

from collections.abc import Collection
from datetime import date

import numpy as np

from obligor.cases.entities import codes_of, duplicates, entities, together
from obligor.cases.labels import moment_of
from obligor.cases.sample import Sample
from obligor.encoders.declared import declared_encoders
from obligor.encoders.groups import WithinGroup
from obligor.encoders.proposed import unasked_encoders
from obligor.engine.clock import length
from obligor.errors import DataError, SpecError
from obligor.execution.context import ExecutionContext
from obligor.execution.progress import step
from obligor.features.declared import find_features
from obligor.features.plan import Field, Node
from obligor.features.proposal import Proposal, chosen_families, is_banned, propose
from obligor.model.scorer import Model
from obligor.search.problem import Problem, Store, downsample
from obligor.search.selection import DEFAULT_STEPS
from obligor.spec import Spec
from obligor.tables.roles import with_inputs
from obligor.tables.table import micros
from obligor.training.sizing import FEWEST_SCREENED, Sizing
from obligor.validation.folds import Population, Split, periods, split
from obligor.validation.metrics import Outcomes


def population(sample: Sample) -> Population:
    database, cases = sample.database, sample.database.spec.cases
    group = codes_of([database.cases.columns[cases.group]]) if cases.group else None
    people = Population(
        sample.y, together(entities(database), duplicates(database), *([] if group is None else [group])), group
    )
    if (cutoffs := database.cutoffs) is not None:
        people.cutoff, people.matures = micros(cutoffs), micros(cutoffs.dt.offset_by(cases.horizon or "0d"))
    return people


def make_split(sample: Sample, people: Population, sizing: Sizing, seed: int) -> Split:
    rules = sample.database.spec.validation

    def moment(day: date | None) -> int | None:
        return None if day is None else int(micros(moment_of(str(day), sample.database, "validation"))[0])

    if rules.stratify:
        node = find_features([rules.stratify], propose(sample.engine, limit=1).known, "validation.stratify")[:1]
        people.strata = np.nan_to_num(sample.engine.compute(node).values[0], nan=-np.inf)
    return split(
        people,
        rules,
        folds=rules.folds or sizing.folds,
        seed=seed,
        dates=(moment(rules.holdout_from), moment(rules.holdout_until)),
    )


def outcomes_of(sample: Sample, bads: int) -> Outcomes:
    cutoffs, rules = sample.database.cutoffs, sample.database.spec.validation
    period = np.zeros(len(sample.y), np.int64) if cutoffs is None else micros(periods(cutoffs, bads, rules))
    return Outcomes(sample.y, sample.weight, period)


def make_problem(
    sample: Sample,
    people: Population,
    parts: Split,
    sizing: Sizing,
    seed: int,
    earlier: Model | None,
    context: ExecutionContext,
) -> tuple[Problem, Proposal]:
    spec, store = sample.database.spec, Store(sample.engine)
    step("Proposing features")
    proposal = propose(
        sample.engine, parts.development, limit=sizing.proposed, held=min(len(sample.y), 5 * FEWEST_SCREENED)
    )
    nodes = proposal.nodes if earlier is None else _same_features(earlier, sample)
    if earlier is not None and _may_have_seen(earlier, people, parts):
        proposal.notes.append(
            "The features are the earlier model's. If it learned from the cases that are judged here, "
            "their outcomes helped to choose those features, and the headline is too hopeful."
        )
    known = proposal.known | {node.name: node for node in nodes}
    constrained = {
        node: way
        for pattern, way in spec.model.monotone.items()
        for node in find_features([pattern], known, "model.monotone")
    }
    if labels := [node.name for node in constrained if node.is_categorical]:
        raise SpecError(f"model.monotone: {labels[0]} holds categories; give them an order under `ordered`")
    nodes = [node for node in nodes if node in constrained or not _is_built_on(node, constrained, spec)]
    if not nodes:
        raise DataError("there are no features: no column varies besides the ids and the target; add columns or tables")
    encoders = [
        each
        for each in declared_encoders(sample.database, proposal)
        if not any(_is_built_on(node, constrained, spec) for node in each[1])
    ]
    pool = downsample(sample.y, sizing.screened(len(nodes), spec.features.memory_gb), seed)[0]
    screening = store if len(pool) == len(sample.y) else Store(sample.engine, pool)
    store.declare(nodes)
    screening.add(nodes)
    for at, (encoder, inputs) in enumerate(encoders):
        if isinstance(encoder, WithinGroup) and encoder.from_peers:
            store.add(inputs)
            encoders[at] = encoder.among(store.matrix(encoder.inputs, np.arange(len(sample.y)))), inputs
    fit_weight = np.ones(len(sample.y)) if spec.cases.weight is None else sample.weight
    if spec.model.half_life and people.cutoff is not None:
        fit_weight = fit_weight * np.maximum(
            0.5 ** ((people.cutoff.max() - people.cutoff) / length(spec.model.half_life)), 1e-6
        )
    problem = Problem(
        spec=spec,
        store=store,
        screening=screening,
        context=context,
        people=people,
        outcomes=outcomes_of(sample, sizing.bads),
        fit_weight=fit_weight,
        candidates=[node.name for node in nodes],
        forced={node.name for node in (nodes if earlier else proposal.forced) if node.name in store.nodes},
        families=[] if earlier else chosen_families(spec),
        seed=seed,
        most_rows=min(sizing.rows(len(nodes)), sizing.held(len(nodes))),
        most_held=sizing.held(len(nodes)),
        most_features=sizing.kept,
        steps=DEFAULT_STEPS if spec.features.select is None else spec.features.select,
        histories=proposal.histories,
        encoders=encoders,
        unasked=[
            (encoder, inputs)
            for encoder, inputs in unasked_encoders(
                proposal, chosen_families(spec), is_forward=parts.scheme == "forward"
            )
            if all(node.name in store.nodes and node not in constrained for node in inputs)
        ],
        monotone={node.name: way for node, way in constrained.items()},
    )
    return problem, proposal


def _is_built_on(node: Node, constrained: Collection[Node], spec: Spec) -> bool:
    """Such a feature could move the score the other way. A derived column is built on those that it reads."""
    if not constrained:
        return False
    columns = {(each.table, each.column) for each in constrained if isinstance(each, Field)}
    return any(part in constrained for part in node.walk()) or any(
        (table, name) in columns
        for table, column in node.sources
        for name in with_inputs(spec.blocks[table].derive, [column]) - {column}
    )


def _may_have_seen(earlier: Model, people: Population, parts: Split) -> bool:
    """Whether the cases that give the headline could be among those that chose the earlier model's features."""
    summary = earlier.summary
    while "original" in summary:  # It was recalibrated.
        summary = summary["original"]
    if people.cutoff is None or summary.get("last_cutoff") is None:
        return True
    first = people.cutoff[parts.holdout if len(parts.holdout) else parts.development].min()
    return bool(np.datetime64(int(first), "us") <= np.datetime64(summary["last_cutoff"]))


def _same_features(earlier: Model, sample: Sample) -> list[Node]:
    """The earlier model's features, once it is sure that the new data can give them."""
    for table, columns in earlier.plan.needed.items():
        if table not in sample.database.tables:
            raise DataError(f"the earlier model needs the table {table!r}; add it to the spec, or fit without --from")
        now, then = sample.database.schema.tables[table], earlier.plan.types.tables[table]
        for name in sorted(columns):
            old, new = then.columns[name], now.columns.get(name)
            if (
                new is None
                or new.kind != old.kind
                or old.is_feature > new.is_feature
                or now.is_lookup != then.is_lookup
            ):
                raise DataError(
                    f"table {table!r}, column {name!r}: the earlier model read it as a {old.kind}, but it is now "
                    "absent, ignored or of another kind; restore it, or fit without --from"
                )
    # The columns that only an encoder reads (a group, a row model's rows) are not features in their own right.
    used = {name for bag in earlier.blend.bags for name in bag.plain}
    encoders = [encoder for bag in earlier.blend.bags for encoder in bag.encoders]
    used |= {name for e in encoders if e.stands_for or e.type == "same_applicant" for name in e.inputs}
    return [node for node in earlier.plan.features if node.name in used and not is_banned(node, sample.database.spec)]
