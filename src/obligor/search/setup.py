"""From the labelled cases to a problem that the search can work on."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

import numpy as np

from obligor.cases.entities import together
from obligor.cases.labels import IMMATURE, moment_of
from obligor.cases.sample import Sample, load_cases
from obligor.encoders.applicants import SameApplicant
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
from obligor.features.rules import declared_rules
from obligor.learners import named_learners
from obligor.model.scorer import Model
from obligor.search.planner import FEWEST_SCREENED, BudgetPlanner
from obligor.search.problem import Problem, Store
from obligor.search.selection import DEFAULT_STEPS
from obligor.spec import Spec
from obligor.tables.roles import with_inputs
from obligor.tables.table import micros
from obligor.validation.folds import Split, split
from obligor.validation.targets import Targets, downsample

_MOST_UNLABELLED = 50_000
# Exclusions, zero weights and sampling leave cases out on purpose. These reasons only mean that there is no label.
_NO_OUTCOME = {"blank target", "neither positive nor negative", IMMATURE, "no performance rows", "indeterminate"}


def make_split(sample: Sample, folds: int, seed: int) -> Split:
    rules, targets = sample.database.spec.validation, sample.targets

    def moment(day: date | None) -> int | None:
        return None if day is None else int(micros(moment_of(str(day), sample.database, "validation"))[0])

    if rules.stratify:
        node = find_features([rules.stratify], propose(sample.engine, limit=1).known, "validation.stratify")[:1]
        targets = replace(targets, strata=np.nan_to_num(sample.engine.compute(node).values[0], nan=-np.inf))
    return split(
        targets,
        rules,
        folds=rules.folds or folds,
        seed=seed,
        dates=(moment(rules.holdout_from), moment(rules.holdout_until)),
    )


def bag_targets(problem: Problem) -> Targets:
    """The targets with the widest sense of one customer, so that no bag's unseen case has a twin among its own."""
    targets, twins = problem.targets, []
    for encoder, inputs in problem.unasked:
        if isinstance(encoder, SameApplicant):
            problem.store.add(inputs)
            twins.append(encoder.applicants(problem.store.matrix(encoder.inputs, np.arange(len(targets)))))
    widest = together(targets.entity, targets.unit, *twins)
    return replace(targets, entity=widest) if np.bincount(widest).max() < len(targets) / 5 else targets


def make_problem(
    sample: Sample,
    parts: Split,
    planner: BudgetPlanner,
    seed: int,
    earlier: Model | None,
    context: ExecutionContext,
) -> tuple[Problem, Proposal]:
    spec, targets, store = sample.database.spec, sample.targets, Store(sample.engine)
    step("Proposing features")
    proposal = propose(
        sample.engine, parts.development, limit=planner.proposed, held=min(len(targets.y), 5 * FEWEST_SCREENED)
    )
    nodes = proposal.nodes if earlier is None else _same_features(earlier, sample)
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
    pool = downsample(targets.y, planner.screened(len(nodes), spec.features.memory_gb), seed)[0]
    screening = store if len(pool) == len(targets.y) else Store(sample.engine, pool)
    store.declare(nodes)
    screening.add(nodes)
    for at, (encoder, inputs) in enumerate(encoders):
        if isinstance(encoder, WithinGroup) and encoder.from_peers:
            store.add(inputs)
            encoders[at] = encoder.among(store.matrix(encoder.inputs, np.arange(len(targets.y)))), inputs
    fit_weight = np.ones(len(targets.y)) if spec.cases.weight is None else targets.weight
    if spec.model.half_life and targets.cutoff is not None:
        fit_weight = fit_weight * np.maximum(
            0.5 ** ((targets.cutoff.max() - targets.cutoff) / length(spec.model.half_life)), 1e-6
        )
    problem = Problem(
        spec=spec,
        store=store,
        screening=screening,
        context=context,
        targets=targets,
        fit_weight=fit_weight,
        candidates=[node.name for node in nodes],
        forced={node.name for node in (nodes if earlier else proposal.forced) if node.name in store.nodes},
        families=[] if earlier else chosen_families(spec),
        seed=seed,
        most_rows=min(planner.rows(len(nodes)), planner.held(len(nodes))),
        most_held=planner.held(len(nodes)),
        most_features=planner.kept,
        screen_cells=planner.screen_cells,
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
        rules=declared_rules(sample.engine, known),
        unlabelled=_unlabelled(sample, context),
        earlier=_seen_by(earlier, sample) if earlier else None,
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


def _unlabelled(sample: Sample, context: ExecutionContext) -> Store | None:
    """The cases that were read but have no outcome, for pretraining."""
    spec = sample.database.spec
    if not spec.model.pretrain or not any(learner.can_pretrain for learner in named_learners(spec)):
        return None
    lacks_outcome, is_unwanted = np.zeros((2, len(sample.labels.bad)), bool)
    for reason, mask in sample.labels.left_out.items():
        (lacks_outcome if reason in _NO_OUTCOME else is_unwanted)[mask] = True
    if not len(rows := np.flatnonzero(lacks_outcome & ~is_unwanted)):
        return None
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_UNLABELLED])
    engine, _ = load_cases(spec, context)
    return Store(engine.over(engine.database.with_cases(rows)))


def _seen_by(earlier: Model, sample: Sample) -> tuple[np.ndarray, np.ndarray] | None:
    if (seen := earlier.manifest.seen) is None:
        return None
    matrix = sample.engine.compute([node for node in earlier.plan.features if node.name in seen.features])
    return seen.look_up(sample.database, np.arange(len(sample.targets)), matrix)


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
