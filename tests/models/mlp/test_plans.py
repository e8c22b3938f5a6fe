"""The compiled trainer's layouts, each against the others. test_trainer.py holds the chosen one to torch."""

from dataclasses import replace

import numpy as np
import pytest

from doubledescent.models.mlp.compiled import planning, steps, workspace
from doubledescent.models.mlp.network import Network
from doubledescent.models.mlp.trainer import train_network
from tests.models.training_cases import BASE, OPTIONS, make_rows


def in_every_layout(monkeypatch, compute):
    found = []
    for number in range(16):
        with monkeypatch.context() as patch:
            patch.setattr(planning, "cheapest_plan", lambda step, number=number: plan_number(step, number))
            found.append(compute())
    return np.array(found)


def plan_number(step, number):
    layouts = planning.layouts(step)
    return planning.Plan(step, layouts[number % len(layouts)])


def awkward_size(generator, largest):
    """At or beside a whole number of vectors or of mask words, half of the time."""
    near_a_boundary = generator.choice([8, 64]) * generator.integers(1, 4) + generator.integers(-1, 2)
    return int(generator.choice([near_a_boundary, generator.integers(1, largest)]))


@pytest.mark.parametrize("case", range(24))
def test_every_layout_gives_the_same_bits(case, monkeypatch):
    generator = np.random.default_rng(case)
    sizes = [awkward_size(generator, 220) for _ in range(generator.integers(2, 6))]
    rows, options = awkward_size(generator, 600), OPTIONS[case % len(OPTIONS)] | {"learning_rate": 0.003}
    dtype, activation = ("float32", "float64")[case % 2], "tanh" if case % 5 == 0 else "relu"
    training = replace(BASE, **options | {"epochs": 2, "batch_size": -(-rows // (1 + case % 3)), "dtype": dtype})
    network, (X, y) = Network.initial(sizes, activation, 0), make_rows("mse", sizes, rows)
    found = in_every_layout(monkeypatch, lambda: train_network(network, X, y, "mse", training).parameters)
    assert np.abs(found[0] - network.parameters).max() > 1e-5
    assert (found == found[0]).all()


def test_the_size_of_a_chunk_changes_no_bit(monkeypatch):
    network, rows = Network.initial((40, 70, 90, 3), "relu", 0), make_rows("ce", (40, 3), 250)
    training = replace(BASE, epochs=3, batch_size=250, momentum=0.9, dtype="float32")
    whole = train_network(network, *rows, "ce", training).parameters
    monkeypatch.setattr(workspace, "_LARGEST_CHUNK", 90)
    assert (train_network(network, *rows, "ce", training).parameters == whole).all()


@pytest.mark.parametrize(("sizes", "activation"), [((64, 130, 63, 10), "relu"), ((3, 9, 1), "tanh"), ((5, 2), "relu")])
def test_compiled_outputs_are_numpys(sizes, activation, monkeypatch):
    networks, (X, _) = [Network.initial(sizes, activation, seed) for seed in (0, 1)], make_rows("mse", sizes, 4200)
    found = in_every_layout(monkeypatch, lambda: workspace.compiled_outputs(networks, X))
    assert np.abs(found - [network.outputs(X) for network in networks]).max() < 1e-13


@pytest.mark.parametrize(("relu", "width", "skips"), [(True, 500, True), (False, 500, False), (True, 3, False)])
def test_only_wide_relu_layers_skip_zeros(relu, width, skips):
    plan = planning.cheapest_plan(planning.Step((5, width, width, 2), relu, 100, 4, steps.SQUARED))
    assert any(operation.code == steps.SPARSE for operation in plan.operations) == skips
