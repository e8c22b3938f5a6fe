"""Spectra, Hessians, kernels and step sizes of torch models. Every contender works in float64 under cross-entropy."""

import time
from functools import partial
from itertools import pairwise

from benchmarks.job import Job


def problem(name, rows):
    """A float64 model in evaluation mode, its inputs and ten classes."""
    import torch
    from torch import nn

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(100, 32), nn.Linear(32, 10)
            self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True) for _ in range(2)))

        def forward(self, tokens):
            return self.head(self.layers(self.embed(tokens)).mean(1))

    def mlp(*sizes, activation=nn.ReLU):
        layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), activation())]
        return nn.Sequential(*layers[:-1]), torch.randn(rows, sizes[0])

    def cnn():
        stages = [part for c in (1, 16) for part in (nn.Conv2d(c, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))]
        head = nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 10)
        return nn.Sequential(*stages, *head), torch.randn(rows, 1, 16, 16)

    torch.manual_seed(0)
    model, X = {
        "small": partial(mlp, 12, 14, 10),
        "mlp": partial(mlp, 40, 151, 10),
        "narrow": partial(mlp, 40, 37, 10),
        "deep": partial(mlp, 20, 32, 32, 10, activation=nn.Tanh),
        "pixels": partial(mlp, 784, 128, 64, 10),
        "million": partial(mlp, 784, 700, 640, 10),
        "cnn": cnn,
        "transformer": lambda: (Transformer(), torch.randint(100, (rows, 16))),
    }[name]()
    return model.double().eval(), X.double() if X.is_floating_point() else X, torch.arange(rows) % 10


def ours(name, rows, request=lambda curvature: curvature.spectrum()):
    import doubledescent as dd

    model, X, y = problem(name, rows)
    dd.curvature(model, (X[:2], y[:2])).kernel()  # imports
    return lambda: request(dd.curvature(model, (X, y), loss="ce"))


def hessian(curvature):
    return curvature.matrix("hessian")


def refusal(curvature):
    try:
        curvature.spectrum("hessian")
    except MemoryError:
        return
    raise AssertionError("The request was expected to be too large.")


def func_gram(name, rows, whiten):
    """Per-row Jacobians of f, or of Λ^½f, by vmap, and their Gram matrix."""
    import torch
    from torch.func import functional_call, jacrev, vmap
    from torch.nn.attention import SDPBackend, sdpa_kernel

    model, X, _ = problem(name, rows)
    parameters = {key: value.detach() for key, value in model.named_parameters()}
    torch.backends.mha.set_fastpath_enabled(False)

    def one_row(parameters, x):
        outputs = functional_call(model, parameters, x[None])[0]
        if not whiten:
            return outputs
        q = outputs.detach().softmax(0)
        return q.sqrt() * (outputs - q @ outputs)

    def run(X=X):
        with sdpa_kernel(SDPBackend.MATH):
            parts = vmap(jacrev(one_row), in_dims=(None, 0))(parameters, X)
        flat = [part.reshape(10 * len(X), -1) for part in parts.values()]
        gram = flat[0] @ flat[0].T
        for part in flat[1:]:
            gram.addmm_(part, part.T)
        return gram

    run(X[:2])
    return run


def func_spectrum(name, rows):
    import torch

    gram = func_gram(name, rows, whiten=True)
    return lambda: torch.linalg.eigvalsh(gram()) / rows


def func_hessian(name, rows, chunk=32):
    """Forward over reverse, as torch.func.hessian does, in chunks of columns, which is faster than all at once."""
    import torch
    from torch.func import functional_call, grad, jvp, vmap

    model, X, y = problem(name, rows)
    shapes = {key: value.shape for key, value in model.named_parameters()}
    point = torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    def loss(flat):
        parts = flat.split([shape.numel() for shape in shapes.values()])
        parameters = {key: part.reshape(shape) for (key, shape), part in zip(shapes.items(), parts, strict=True)}
        return torch.nn.functional.cross_entropy(functional_call(model, parameters, X), y)

    columns = vmap(lambda direction: jvp(grad(loss), (point,), (direction,))[1], chunk_size=chunk)
    columns(point[None])
    return lambda: columns(torch.eye(len(point), dtype=point.dtype, device=point.device))


def curvlinops_operator(kind, model, X, y):
    import curvlinops
    import torch

    operator = {"gauss-newton": curvlinops.GGNLinearOperator, "hessian": curvlinops.HessianLinearOperator}[kind]
    parameters = list(model.parameters())
    return operator(model, torch.nn.CrossEntropyLoss(), parameters, [(X, y)], check_deterministic=False)


def curvlinops_dense(kind, name, rows):
    """A tenth of the columns, scaled up. For a spectrum, add the eigenvalues of half the size, times eight."""
    import torch

    operator = curvlinops_operator(kind, *problem(name, rows))
    size = operator.shape[0]
    columns = torch.eye(size, size // 10, dtype=torch.float64)
    half = torch.randn(size // 2, size // 2, dtype=torch.float64) if kind == "gauss-newton" else torch.eye(1)
    operator @ columns[:, :2]

    def run():
        start = time.perf_counter()
        for part in columns.split(32, dim=1):
            operator @ part
        middle = time.perf_counter()
        torch.linalg.eigvalsh(half)
        return (middle - start) * size / columns.shape[1] + 8 * (time.perf_counter() - middle)

    return run


def our_step_sizes(name, rows):
    import doubledescent as dd

    model, X, y = problem(name, rows)
    dd.layer_step_sizes(model, (X[:2], y[:2]))  # imports
    return lambda: dd.layer_step_sizes(model, (X, y), "ce")


def curvlinops_step_sizes(name, rows):
    """Lanczos at our accuracy, on each layer's Gauss-Newton block and on both parts of the Hessian. It does not split
    the spectrum by layer, as ours does.
    """
    import curvlinops
    import torch
    from scipy.sparse.linalg import eigsh

    model, X, y = problem(name, rows)
    layers = [own for module in model.modules() if (own := list(module.parameters(recurse=False)))]

    def operator(kind, parameters):
        return kind(model, torch.nn.CrossEntropyLoss(), parameters, [(X, y)], check_deterministic=False).to_scipy()

    def run():
        blocks = [operator(curvlinops.GGNLinearOperator, own) for own in [*layers, list(model.parameters())]]
        functional = operator(curvlinops.HessianLinearOperator, list(model.parameters())) - blocks[-1]
        return [eigsh(each, k=1, ncv=12, tol=1e-3, return_eigenvectors=False) for each in [*blocks, functional]]

    return run


def spectrum_job(name, rows, description, **peers):
    peers = {"torch.func": partial(func_spectrum, name, rows), **peers}
    text = f"Gauss-Newton spectrum, {description}, {rows} rows"
    return Job(f"spectrum-{name}", text, partial(ours, name, rows), peers, repeats=REPEATS.get(name, 2))


def hessian_job(name, rows, description):
    peers = {
        "torch.func": partial(func_hessian, name, rows),
        "curvlinops": partial(curvlinops_dense, "hessian", name, rows),
    }
    text = f"Dense Hessian, {description}, {rows} rows"
    return Job(f"hessian-{name}", text, partial(ours, name, rows, hessian), peers, repeats=REPEATS.get(name, 2))


def kernel_job(name, rows, description):
    peers = {"torch.func": partial(func_gram, name, rows, whiten=False)}
    kernel = partial(ours, name, rows, lambda curvature: curvature.kernel())
    return Job(f"kernel-{name}", f"Tangent kernel, {description}, {rows} rows", kernel, peers, REPEATS.get(name, 2))


def step_size_job(name, rows, description):
    peers = {"curvlinops": partial(curvlinops_step_sizes, name, rows)}
    text = f"Step sizes by layer, {description}, {rows} rows"
    return Job(f"step-sizes-{name}", text, partial(our_step_sizes, name, rows), peers, 3 if name == "small" else 1)


REPEATS = {"small": 10, "mlp": 5}
SMALL = "MLP 12→14→10"
JOBS = [
    spectrum_job("small", 25, SMALL),
    spectrum_job("mlp", 200, "MLP 40→151→10", curvlinops=partial(curvlinops_dense, "gauss-newton", "mlp", 200)),
    spectrum_job("cnn", 200, "CNN of 11,034 parameters on 16 × 16 images"),
    spectrum_job("transformer", 100, "two-layer transformer of 20,618 parameters on 16 tokens"),
    Job(
        "spectrum-million",
        "Gauss-Newton spectrum, MLP of 1,004,550 parameters, 500 rows (the Jacobian would take 40 GB)",
        partial(ours, "million", 500),
        {},
    ),
    Job(
        "spectrum-refusal", "Refusing that MLP's Hessian on 50,000 rows", partial(ours, "million", 50_000, refusal), {}
    ),
    hessian_job("small", 25, SMALL),
    hessian_job("narrow", 200, "ReLU MLP 40→37→10"),
    hessian_job("deep", 500, "tanh MLP 20→32→32→10"),
    kernel_job("small", 25, SMALL),
    kernel_job("deep", 500, "tanh MLP 20→32→32→10"),
    step_size_job("small", 300, SMALL),
    step_size_job("pixels", 1000, "MLP 784→128→64→10"),
]
