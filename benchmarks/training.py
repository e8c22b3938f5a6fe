"""Training a grid of MLPs: a whole `dd.sweep`, scoring included, against the peers' bare training loops."""

from dataclasses import dataclass, replace
from functools import partial

from benchmarks.job import Job
from benchmarks.training_peers import batched_torch, jax_scan, on_every_core, torch_loop


@dataclass(frozen=True)
class Grid:
    widths: tuple[int, ...] = (7, 24, 60, 130)
    depth: int = 1
    inputs: int = 40
    rows: int = 200
    seeds: int = 5
    epochs: int = 5000
    batch_size: int = 50
    loss: str = "mse"
    optimizer: str = "sgd"
    learning_rate: float = 0.1
    momentum: float = 0.0

    def data(self):
        """MNIST-1D where it fits, and otherwise normal inputs with random classes. There are 1,000 test rows."""
        import numpy as np

        from doubledescent.data.named import mnist1d

        if self.inputs == 40:
            (X, y), test = mnist1d()
            return (X[: self.rows], y[: self.rows]), test
        generator = np.random.default_rng(0)
        return [(generator.normal(size=(n, self.inputs)), generator.integers(10, size=n)) for n in (self.rows, 1000)]


def sweep(grid, model=None, curvature=False):
    import doubledescent as dd

    train, test = grid.data()
    training = dd.Training(grid.epochs, grid.batch_size, grid.learning_rate, grid.optimizer, grid.momentum)
    options = {
        "test": test,
        "model": model or dd.MLP(grid.depth),
        "loss": grid.loss,
        "curvature": curvature,
        "progress": False,
    }
    dd.sweep(train, values=[2], seeds=1, training=replace(training, epochs=1), **options)

    def call():
        run = dd.sweep(train, values=list(grid.widths), seeds=grid.seeds, training=training, **options)
        assert (run.table["status"] == "ok").all()

    return call


PEERS = {
    "JAX compiled beforehand": partial(on_every_core, jax_scan),
    "batched torch": partial(on_every_core, batched_torch),
    "JAX with its compilation": partial(on_every_core, jax_scan, with_compilation=True),
    "plain torch loop": partial(on_every_core, torch_loop),
}


def job(name, description, grid, all_peers=False):
    chosen = list(PEERS) if all_peers else list(PEERS)[:2]
    peers = {peer: partial(PEERS[peer], grid) for peer in chosen}
    return Job(name, description, partial(sweep, grid), peers, repeats=3)


SMALL = "MNIST-1D, 200 rows, 4 widths from 7 to 130, 5 seeds"
JOBS = [
    job(
        "train-grid",
        "MNIST-1D, 200 rows, widths 1 to 151 in steps of 10, 5 seeds, 5,000 epochs, batch 50, squared loss",
        Grid(widths=tuple(range(1, 152, 10))),
        all_peers=True,
    ),
    job("train-cross-entropy", f"{SMALL}, cross-entropy", Grid(loss="ce")),
    job("train-adam", f"{SMALL}, Adam", Grid(optimizer="adam", learning_rate=0.001)),
    job("train-deep", f"{SMALL}, three hidden layers", Grid(depth=3, epochs=1500, learning_rate=0.05)),
    job("train-batch-16", f"{SMALL}, cut to 192 rows, batch 16", Grid(rows=192, batch_size=16, learning_rate=0.03)),
    job("train-full-batch", f"{SMALL}, full batch", Grid(batch_size=200)),
    job(
        "train-two-layer",
        "MNIST-1D, 4,000 rows, two hidden layers, 19 widths from 2 to 300, momentum, 200 epochs",
        Grid(
            widths=(2, 3, 4, 5, 7, 9, 12, 16, 21, 27, 36, 47, 61, 80, 104, 135, 177, 230, 300),
            depth=2,
            rows=4000,
            seeds=1,
            epochs=200,
            batch_size=100,
            loss="ce",
            learning_rate=0.01,
            momentum=0.9,
        ),
    ),
    job(
        "train-large",
        "784 inputs, 2,000 rows, width 1,024, 2 seeds, 100 epochs, batch 100",
        Grid((1024,), inputs=784, rows=2000, seeds=2, epochs=100, batch_size=100, loss="ce", learning_rate=0.01),
    ),
]
