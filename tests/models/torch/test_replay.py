"""Replayed steps give what the module's own code gives, bit for bit."""

from unittest import mock

import pytest

from doubledescent.models.torch import epochs, tape
from doubledescent.models.torch.family import TorchFamily
from doubledescent.training import Training
from tests.models.torch.replay_cases import AWKWARD, REPLAYABLE
from tests.models.training_cases import assert_same, make_cell, make_problem, make_rows, train_one

CELL = make_cell(4, Training(epochs=9, batch_size=5, learning_rate=0.02, momentum=0.5), checkpoints=(2, 9))
PROBLEM = make_problem(*make_rows("ce", (6, 3), 23), "ce")


@pytest.mark.parametrize("name", list(REPLAYABLE | AWKWARD))
def test_a_replay_changes_nothing(name, monkeypatch):
    def train():
        return train_one(TorchFamily((REPLAYABLE | AWKWARD)[name]), CELL, PROBLEM)

    with mock.patch.object(tape._Tape, "replay", autospec=True, side_effect=tape._Tape.replay) as spy:
        replayed = train()
    monkeypatch.setattr(epochs, "_FEWEST_REPLAYED", 10**9)
    assert_same(replayed, train())
    assert replayed.status == "ok"
    if name in REPLAYABLE:
        assert spy.call_count == 38  # the steps after the first epoch, less two recordings
