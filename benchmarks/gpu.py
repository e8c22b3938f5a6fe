"""Sweeps and curvature on a CUDA device, beside peers on the same device. Without one there are no jobs.

Ours is a whole `dd.sweep`, scoring included. The peers are bare loops over one width after another, which time a part
of the epochs after any compilation or capture. Memory is the host's.
"""

import os
import shutil
from functools import partial

import numpy as np

from benchmarks import curvature, training_peers
from benchmarks.job import Job
from benchmarks.torch_sweeps import gelu_mlp
from benchmarks.training import Grid

SECONDS_TIMED = 2.0  # of a peer's training, over all widths


def on_gpu(contender, *arguments, **options):
    """Its set-up makes the model and the rows on the GPU. What is timed ends with the result in main memory."""
    import torch

    with torch.device("cuda"):
        call = contender(*arguments, **options)

    def finished():
        result = call()
        return result.cpu() if torch.is_tensor(result) else result

    return finished


def our_sweep(grid, model=None):
    import doubledescent as dd

    train, test = grid.data()
    model = dd.CNN(input_shape=(3, 32, 32)) if model is cnn else model or dd.MLP(grid.depth)
    options = {"test": test, "model": model, "loss": grid.loss, "curvature": False, "progress": False, "device": "cuda"}
    dd.sweep(train, values=[2], seeds=1, training=dd.Training(1, grid.batch_size, grid.learning_rate), **options)

    def call():
        training = dd.Training(grid.epochs, grid.batch_size, grid.learning_rate, grid.optimizer, grid.momentum)
        run = dd.sweep(train, values=list(grid.widths), seeds=grid.seeds, training=training, **options)
        assert (run.table["status"] == "ok").all()

    return call


def every_width(trainer, grid, **options):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    (X, y), _ = grid.data()

    def seconds(width):
        train = trainer(grid, width, grid.seeds, X.astype(np.float32), y.astype(np.int64), **options)
        train(1)
        epochs = int(np.clip(SECONDS_TIMED / len(grid.widths) / training_peers.timed(train, 1), 1, grid.epochs))
        return training_peers.timed(train, epochs) * grid.epochs / epochs

    return lambda: float(sum(map(seconds, grid.widths)))


def torch_epochs(grid, width, seeds, X, y, build=None, stacked=False, graphed=False):
    """A loop over the seeds' modules, or `vmap` over their stacked weights. An epoch may be one CUDA graph."""
    import torch

    torch.backends.cudnn.benchmark = True
    X, y = torch.from_numpy(X).cuda(), torch.from_numpy(y).cuda()
    targets = y if grid.loss == "ce" else torch.nn.functional.one_hot(y, 10).float()
    loss = torch.nn.CrossEntropyLoss() if grid.loss == "ce" else torch.nn.MSELoss()
    build = build or partial(training_peers.build_mlp, inputs=grid.inputs, depth=grid.depth)
    models = [build(width).cuda() for _ in range(seeds)]
    members = [(model, list(model.parameters()), (len(X),)) for model in models]
    if stacked:
        weights, _ = torch.func.stack_module_state(models)
        ensemble = partial(torch.vmap(partial(torch.func.functional_call, models[0])), weights)
        members = [(lambda rows: ensemble(rows).flatten(0, 1), list(weights.values()), (seeds, len(X)))]
    optimizers = [training_peers.torch_optimizer(torch, own, grid, fused=True) for _, own, _ in members]

    def epoch():
        for (model, _, shape), optimizer in zip(members, optimizers, strict=True):
            for rows in torch.rand(shape, device="cuda").argsort().split(grid.batch_size, dim=-1):
                optimizer.zero_grad()
                loss(model(X[rows]), targets[rows.flatten()]).backward()
                optimizer.step()

    run = graph_of(torch, epoch) if graphed else epoch

    def train(epochs):
        for _ in range(epochs):
            run()
        torch.cuda.synchronize()

    return train


def graph_of(torch, work):
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def cnn(width):
    """The architecture of `dd.CNN()` on 3 × 32 × 32 images."""
    from torch import nn

    convolutions = [nn.Conv2d(channels, width, 3, stride=2, padding=1) for channels in (3, width, width)]
    layers = [layer for convolution in convolutions for layer in (convolution, nn.ReLU())]
    return nn.Sequential(nn.Unflatten(1, (3, 32, 32)), *layers, nn.Flatten(), nn.Linear(16 * width, 10))


def sweep_job(name, description, grid, build=None):
    loop = partial(every_width, torch_epochs, grid, build=build)
    peers = {
        "plain torch loop": loop,
        "vmap ensemble": partial(loop, stacked=True),
        "vmap ensemble in a CUDA graph": partial(loop, stacked=True, graphed=True),
    }
    if build is None:
        peers["JAX compiled beforehand"] = partial(every_width, training_peers.jax_scan, grid)
    if build is cnn:
        peers["plain loop in a CUDA graph"] = partial(loop, graphed=True)
    return Job(f"gpu-{name}", description, partial(our_sweep, grid, build), peers)


def spectrum_job(name, model, rows, description):
    ours, peer = (partial(on_gpu, each, model, rows) for each in (curvature.ours, curvature.func_spectrum))
    text = f"Gauss-Newton spectrum, {description}, {rows:,} rows"
    return Job(f"gpu-spectrum-{name}", text, ours, {"torch.func": peer}, repeats=3)


def hessian_job(name, model, rows, description):
    ours = partial(on_gpu, curvature.ours, model, rows, curvature.hessian)
    peer = partial(on_gpu, curvature.func_hessian, model, rows, chunk=2048)
    return Job(f"gpu-hessian-{name}", f"Dense Hessian, {description}, {rows:,} rows", ours, {"torch.func": peer}, 3)


ALL_JOBS = [
    sweep_job(
        "grid",
        "MNIST-1D, 200 rows, widths 1 to 151 in steps of 10, 5 seeds, 5,000 epochs, batch 50, squared loss",
        Grid(widths=tuple(range(1, 152, 10))),
    ),
    sweep_job(
        "wide",
        "784 inputs, 10,000 rows, two hidden layers, 4 widths from 256 to 2,048, 5 seeds, 100 epochs, batch 250",
        Grid((256, 512, 1024, 2048), 2, 784, 10_000, epochs=100, batch_size=250, loss="ce", learning_rate=0.01),
    ),
    sweep_job(
        "gelu-mlp",
        "MNIST-1D, 200 rows, 8 widths from 4 to 130, 5 seeds, 3,000 epochs, a GELU network",
        Grid(widths=(4, 7, 12, 20, 32, 50, 80, 130), epochs=3000, loss="ce"),
        gelu_mlp,
    ),
    sweep_job(
        "cnn",
        "`dd.CNN()` on 2,000 images of 3 × 32 × 32, 3 widths from 8 to 128, 5 seeds, 200 epochs, batch 100",
        Grid((8, 32, 128), inputs=3072, rows=2000, epochs=200, batch_size=100, loss="ce", learning_rate=0.01),
        cnn,
    ),
    spectrum_job("mlp", "mlp", 200, "MLP 40→151→10"),
    spectrum_job("pixels", "pixels", 1000, "MLP 784→128→64→10"),
    spectrum_job("cnn", "cnn", 500, "CNN of 11,034 parameters on 16 × 16 images"),
    spectrum_job("transformer", "transformer", 100, "two-layer transformer of 20,618 parameters on 16 tokens"),
    hessian_job("narrow", "narrow", 200, "ReLU MLP 40→37→10"),
    hessian_job("mlp", "mlp", 4000, "ReLU MLP 40→151→10"),
]
JOBS = ALL_JOBS if shutil.which("nvidia-smi") else []
