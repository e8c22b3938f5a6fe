"""Replayed steps give what the module's own code gives, bit for bit: from a tape on the CPU, and from a CUDA graph."""

from contextlib import nullcontext
from unittest import mock

import pytest

from doubledescent.models.torch import epochs, tape
from doubledescent.models.torch.family import TorchFamily
from doubledescent.training import Training
from tests.models.torch.pretend_gpu import REAL, gpu, needs_cuda
from tests.models.torch.replay_cases import AWKWARD, REPLAYABLE
from tests.models.training_cases import assert_same, make_cell, make_problem, make_rows, train_one

CELL = make_cell(4, Training(epochs=9, batch_size=5, learning_rate=0.02, momentum=0.5), checkpoints=(2, 9))
PROBLEM = make_problem(*make_rows("ce", (6, 3), 23), "ce")
ON_CUDA_ONLY = ("transformer", "gru", "recurrent dropout", "checkpoint")  # slow, and nothing new to the tape
CASES = [
    *((name, None) for name in REPLAYABLE | AWKWARD if name not in ON_CUDA_ONLY),
    *(
        pytest.param(name, "cuda", marks=() if name in ("gelu", "branch") else needs_cuda)
        for name in REPLAYABLE | AWKWARD
    ),
]


@pytest.mark.parametrize(("name", "device"), CASES)
def test_a_replay_changes_nothing(name, device, monkeypatch):
    def train():
        return train_one(TorchFamily((REPLAYABLE | AWKWARD)[name], device), CELL, PROBLEM)

    with gpu() if device else nullcontext():
        owner, method = (epochs._Loop, "epoch") if device else (tape._Tape, "replay")
        with mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method)) as spy:
            replayed = train()
        monkeypatch.setattr(epochs, "_FEWEST_REPLAYED", 10**9)
        assert_same(replayed, train())
    assert replayed.status == "ok"
    if name in REPLAYABLE and not device:
        assert spy.call_count == 38  # the steps after the first epoch, less two recordings
    elif name in REPLAYABLE:
        assert spy.call_count == (2 if REAL else 10)  # to run and to capture; the stand-in also calls it to replay


def test_a_graph_that_misses_some_of_the_work_is_dropped(monkeypatch):
    family = TorchFamily(REPLAYABLE["gelu"], "cuda")
    with gpu():
        expected = train_one(family, CELL, PROBLEM)
        monkeypatch.setattr(epochs, "captured", lambda work, generator: lambda: None)
        assert_same(train_one(family, CELL, PROBLEM), expected)
