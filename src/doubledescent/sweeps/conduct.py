"""One sweep from its plan to its record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, TypeVar

from doubledescent.data.names import counted
from doubledescent.errors import InputError
from doubledescent.resources import usable_cores
from doubledescent.sweeps.cluster import cluster_workers
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.fixing import CELLS_PER_POINT, Fixer
from doubledescent.sweeps.measurements import (
    ANALYSIS,
    EIGENVALUES,
    EXTREMES,
    Selection,
    examples,
    measure,
    select,
    unmeasured,
)
from doubledescent.sweeps.plan import Plan
from doubledescent.sweeps.raw_rows import keep_raw_rows
from doubledescent.sweeps.record import Record, Setting
from doubledescent.sweeps.request import Request
from doubledescent.sweeps.runner import Runner
from doubledescent.sweeps.tabulation import make_record
from doubledescent.sweeps.workers import LocalWorkers, Workers

T = TypeVar("T")


@contextmanager
def open_workers(experiment: Experiment, count: int | None, scheduler: Any) -> Iterator[Workers]:
    """This machine's cores, or a Dask cluster's."""
    if scheduler is None:
        yield LocalWorkers(experiment, count or usable_cores())
    else:
        with cluster_workers(experiment, scheduler) as workers:
            yield workers


def conduct(runner: Runner, request: Request, plan: Plan, command: str, finish: Callable[[Record], T]) -> T:
    """Train, fix and measure. `finish` gets the record while the store is still locked."""
    experiment, store = runner.experiment, runner.store
    fixer = Fixer(runner, plan.axis, request.penalty) if request.fix else None
    selections = _selections(experiment, request, plan)
    setting = _setting(experiment, request, plan, command, [fixer.note()] if fixer else [])
    with store.writing(setting):
        runner.progress.say([*setting.notes, *(s for each in selections for s in each.left_out)])
        if runner.progress.shown:
            runner.progress.say([_estimate(runner, plan, selections, request.fix)])
        if not experiment.family.differentiable:
            keep_raw_rows(store, experiment.splitter.source)
        runner.train((point.cell for point in plan.points), "Training")
        results = [runner.result(point.cell).fields for point in plan.points]
        if all(fields["status"] == "failed" for fields in results):
            raise InputError(f"Every model failed to train. The first error was {results[0]['message']}")
        points = fixer.fix(plan.points) if fixer else plan.points
        measure(runner, selections)
        record = make_record(runner, setting, points, selections)
        store.finish(record)
        return finish(record)


def _selections(experiment: Experiment, request: Request, plan: Plan) -> list[Selection]:
    selections = []
    if request.curvature is not False and experiment.family.differentiable:
        extremes = select(EXTREMES, experiment, plan.points, all_that_fit=request.curvature is True)
        selections += [extremes, Selection(EIGENVALUES, examples(extremes.points, plan.threshold), [])]
    if request.analysis:
        selections.append(select(ANALYSIS, experiment, plan.points, all_that_fit=True))
    return selections


def _setting(experiment: Experiment, request: Request, plan: Plan, command: str, notes: list[str]) -> Setting:
    splitter, cell = experiment.splitter, plan.points[-1].cell
    return Setting(
        data=splitter.source.name,
        fingerprint=splitter.source.fingerprint,
        model=experiment.family.describe(),
        axis=plan.axis,
        loss=experiment.problem.loss.name,
        sampling=asdict(splitter.sampling),
        training=asdict(cell.training),
        scheme=splitter.scheme,
        total_rows=splitter.total,
        threshold=plan.threshold,
        full_threshold=plan.full_threshold,
        capacity=plan.capacity,
        penalty=request.penalty,
        notes=(*splitter.source.notes, *splitter.notes, *plan.notes, _grid_note(experiment, request, plan), *notes),
        command=command,
        targets=splitter.source.target_names,
        grouped=splitter.source.groups is not None,
        group_column=splitter.source.group_column,
        origin=splitter.source.origin,
    )


def _grid_note(experiment: Experiment, request: Request, plan: Plan) -> str:
    positions = [str(point.position) for point in plan.points if point.cell.replicate == 0]
    shown = ", ".join(positions if len(positions) <= 24 else [*positions[:3], "…", positions[-1]])
    cell, loss = plan.points[-1].cell, experiment.problem.loss.name
    details = [f"{request.seeds} seed{'s' * (request.seeds > 1)}", f"loss {loss}"]
    details += [] if plan.axis == "samples" else [f"{cell.samples:,} training rows"]
    details += [f"{cell.training.epochs:,} epochs"] if cell.checkpoints else []
    return f"Plan: {experiment.family.describe()['name']} over {plan.axis} {shown}; {', '.join(details)}."


def _estimate(runner: Runner, plan: Plan, selections: list[Selection], fix: bool) -> str:
    experiment = runner.experiment
    cells = list({repr(point.cell): point.cell for point in plan.points}.values())
    missing = runner.untrained(cells)
    seconds = experiment.seconds(missing)
    if fix:
        seconds += experiment.seconds(cells) * (1 if experiment.family.closed_form else CELLS_PER_POINT)
    for selection in selections:
        seconds += sum(selection.measurement.cost(experiment, point).seconds for point in unmeasured(runner, selection))
    workers = max(runner.workers.count, 1)
    stored = f" ({len(cells) - len(missing)} are stored already)" if len(missing) < len(cells) else ""
    remedies = ", and their remedies" if fix else ""
    waiting = "" if runner.workers.count else " The cluster has no workers yet; the sweep waits for them."
    return (
        f"Training {counted(len(missing), 'model')}{stored}{remedies}: about {_duration(seconds / workers)}.{waiting}"
    )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} hours"
