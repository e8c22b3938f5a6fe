"""Send a team of torch cells to the trainer and the process that suit it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from doubledescent.data.rows import Split
from doubledescent.losses import Loss
from doubledescent.models.family import Cell, Outcome, Problem, Shape
from doubledescent.models.mlp.cells import train_cell
from doubledescent.models.processes import UnfaithfulCopyError, run_alone
from doubledescent.models.torch.building import Builder, build_module, module_state
from doubledescent.models.torch.costs import Profile, probe_rows
from doubledescent.models.torch.devices import find_device
from doubledescent.models.torch.inspection import fingerprint
from doubledescent.models.torch.learner import Start
from doubledescent.models.torch.recognition import as_network
from doubledescent.models.torch.seeding import seeded
from doubledescent.models.torch.teams import can_stack
from doubledescent.models.torch.trainer import train_modules


@dataclass(frozen=True)
class _Member:
    """What another process needs to train a cell."""

    cell: Cell
    split: Split
    shape: Shape
    fingerprint: str


def train_team(
    builder: Builder, device: str | None, route: str, cells: dict[Cell, Profile], problem: Problem
) -> list[Outcome]:
    """The cells' epochs and batch size must be set."""
    if route == "compiled":
        return [_train_compiled(builder, *pair, problem) for pair in cells.items()]
    members = [_Member(cell, problem.split(cell), problem.shape(cell), cells[cell].fingerprint) for cell in cells]
    work = partial(_build_and_train, builder, device, route, members, problem.loss)
    return run_alone(work, problem.cancelled, __name__)


def _train_compiled(builder: Builder, cell: Cell, profile: Profile, problem: Problem) -> Outcome:
    module = build_module(builder, cell, problem.shape(cell))
    assert profile.plain is not None
    outcome = train_cell(as_network(module, *profile.plain), cell, problem)
    if not outcome.state:
        return outcome
    initial = module_state(module)
    parts = np.split(outcome.state["parameters"], np.cumsum([each.size for each in initial.values()])[:-1], axis=1)
    return replace(
        outcome, state={name: part.reshape(-1, *initial[name].shape) for name, part in zip(initial, parts, strict=True)}
    )


def _build_and_train(
    builder: Builder,
    device: str | None,
    route: str,
    members: Sequence[_Member],
    loss: Loss,
    cancelled: Callable[[], bool],
    in_helper: bool,
) -> list[Outcome]:
    place = find_device(device)
    starts = [
        Start(each.cell, _rebuilt(builder, each, in_helper).to(place), each.split, each.shape.outputs)
        for each in members
    ]
    if route == "stacked" and device is not None and not _stacks_on_device(starts[0]):
        return [outcome for start in starts for outcome in train_modules([start], "alone", loss, cancelled)]
    return train_modules(starts, route, loss, cancelled)


def _stacks_on_device(start: Start) -> bool:
    """The profile was made on the CPU, and `vmap` meets other kernels here."""
    with seeded(0, start.device):
        inputs = start.inputs(start.split.train)
        return can_stack(start.module, start.module, inputs[probe_rows(len(inputs))], start.outputs)


def _rebuilt(builder: Builder, member: _Member, in_helper: bool) -> torch.nn.Module:
    """The cell's module. A helper imports the user's code afresh, and so may find other code or other globals."""
    if not in_helper:
        return build_module(builder, member.cell, member.shape)
    try:
        module = build_module(builder, member.cell, member.shape)
        X = member.split.train.X
        faithful = fingerprint(module, X[probe_rows(len(X))], member.shape.outputs) == member.fingerprint
    except Exception as error:
        raise UnfaithfulCopyError from error
    if not faithful:
        raise UnfaithfulCopyError
    return module
