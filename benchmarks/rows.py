"""Influence, leave-one-out, the population risk, and the diagnosis that gathers them."""

import time
from functools import partial

import numpy as np

from benchmarks.job import Job

DECAY = 1e-3


def network_job(rows, width, tests=1000):
    import torch

    from doubledescent.data.named import mnist1d
    from doubledescent.models.mlp.network import Network

    (X, y), (X_test, y_test) = mnist1d()
    tensors = tuple(torch.tensor(each) for each in (X[:rows], y[:rows], X_test[:tests], y_test[:tests]))
    return Network.initial((40, width, 10), "relu", 0).to_torch(), tensors[:2], tensors[2:]


def ours(request, rows, width):
    import doubledescent as dd

    model, train, test = network_job(rows, width)
    requests = {
        "influence": lambda train, test: dd.influence(dd.curvature(model, train, "ce", DECAY), test).scores,
        "population-risk": lambda train, test: dd.population_risk(dd.curvature(model, train, "ce", DECAY), test),
        "leave-one-out": lambda train, test: dd.leave_one_out(dd.curvature(model, train, "ce", DECAY)),
        "diagnose": lambda train, test: dd.diagnose(model, train, test, loss="ce", weight_decay=DECAY),
    }
    few = tuple(each[:3] for each in train)
    requests[request](few, few)  # imports
    return partial(requests[request], train, test)


class DenseNetwork:
    """The same jobs by torch.func, from vmapped Jacobians."""

    def __init__(self, rows, width):
        self.model, self.train, self.test = network_job(rows, width)
        self.weights = {name: tensor.detach() for name, tensor in self.model.named_parameters()}
        self.root(self.train[0][:2]), self.gradients(*(each[:2] for each in self.train))  # imports

    def outputs(self, weights, x):
        from torch.func import functional_call

        return functional_call(self.model, weights, x)

    def gradients(self, X, y):
        import torch

        loss = torch.func.grad(lambda w, x, label: torch.nn.functional.cross_entropy(self.outputs(w, x), label))
        parts = torch.vmap(loss, (None, 0, 0))(self.weights, X, y)
        return torch.cat([part.flatten(1) for part in parts.values()], dim=1)

    def root(self, X):
        """(n, K, p) Λ^½J."""
        import torch

        parts = torch.vmap(torch.func.jacrev(self.outputs), (None, 0))(self.weights, X)
        J, q = torch.cat([part.flatten(2) for part in parts.values()], dim=2), self.probabilities(X)[:, :, None]
        return q.sqrt() * (J - q.mT @ J)

    def probabilities(self, X):
        return self.outputs(self.weights, X).softmax(dim=1)

    def factor(self, gram):
        import torch

        gram.diagonal().add_(len(self.train[1]) * DECAY)
        return torch.linalg.cholesky(gram)

    def scaled_gradients(self, X, y):
        """(n, K, 1) the u with ∇ℓ = (Λ^½J)ᵀu."""
        import torch

        q = self.probabilities(X)
        return ((q - torch.nn.functional.one_hot(y, 10)) / q.sqrt())[:, :, None]

    def influence(self):
        """One Cholesky solve, for the side with fewer rows."""
        import torch

        root = self.root(self.train[0]).flatten(0, 1)
        own, others, factor = self.gradients(*self.train), self.gradients(*self.test), self.factor(root.T @ root)
        if len(own) <= len(others):
            return (others @ torch.cholesky_solve(own.T, factor)).cpu().numpy()
        return (own @ torch.cholesky_solve(others.T, factor)).T.cpu().numpy()

    def leave_one_out(self):
        """One Newton step for each row, from the Cholesky factor of the smaller Gram matrix."""
        import torch

        root, identity = self.root(self.train[0]), torch.eye(10)
        flat, rows = root.flatten(0, 1), len(root)
        if len(flat) < flat.shape[1]:
            inverse = torch.cholesky_inverse(self.factor(flat @ flat.T)).reshape(rows, 10, rows, 10)
            hats = identity - rows * DECAY * inverse.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        else:
            halves = torch.linalg.solve_triangular(self.factor(flat.T @ flat), flat.T, upper=False)
            hats = halves.T.reshape(root.shape) @ halves.T.reshape(root.shape).mT
        moves = hats @ torch.linalg.solve(identity - hats, self.scaled_gradients(*self.train))
        return moves[:, :, 0] / self.probabilities(self.train[0]).sqrt()

    def population_risk(self):
        """The trace term, the moves on joining, and the eigenvalues that the bounds need. No assumption is checked."""
        import torch

        flat, ridge = self.root(self.train[0]).flatten(0, 1), len(self.train[1]) * DECAY
        wide = len(flat) < flat.shape[1]
        values, basis = torch.linalg.eigh(flat @ flat.T if wide else flat.T @ flat)
        values, basis = values[values > 1e-12 * values[-1]], basis[:, values > 1e-12 * values[-1]]
        basis = flat.T @ (basis / values.sqrt()) if wide else basis
        trace, directions, moves = 0.0, [], []
        for X, y in zip(*(each.split(200) for each in self.test), strict=True):
            root, pulls = self.root(X), self.scaled_gradients(X, y)
            inside = root @ basis
            forms = (inside / (values + ridge)) @ inside.mT + (root @ root.mT - inside @ inside.mT) / ridge
            trace += (pulls.mT @ forms @ pulls).sum()
            moves.append(forms @ torch.linalg.solve(torch.eye(10) + forms, pulls))
            directions.append((pulls.mT @ inside)[:, 0])
        directions = torch.cat(directions)
        wide = len(directions) < directions.shape[1]
        return trace, moves, torch.linalg.eigvalsh(directions @ directions.T if wide else directions.T @ directions)


def logistic_job(name):
    from sklearn.datasets import load_breast_cancer
    from sklearn.linear_model import LogisticRegression

    if name == "breast cancer":
        X, y = load_breast_cancer(return_X_y=True)
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        return LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(X, y), X, y
    generator = np.random.default_rng(0)
    X = generator.normal(size=(5000, 600)) * np.geomspace(3, 0.03, 600)
    y = (X @ generator.normal(size=(600, 10)) / 8 + generator.gumbel(size=(5000, 10))).argmax(axis=1)
    return LogisticRegression(max_iter=1000).fit(X, y), X, y


def our_leave_one_out(name):
    import doubledescent as dd

    model, X, y = logistic_job(name)
    return lambda: dd.leave_one_out(dd.curvature(model, (X, y)))


def warm_refits(name, timed):
    """scikit-learn, started from the full fit, on a few rows."""
    import copy

    model, X, y = logistic_job(name)

    def seconds():
        start = time.perf_counter()
        for row in range(timed):
            refit = copy.deepcopy(model).set_params(warm_start=True).fit(np.delete(X, row, axis=0), np.delete(y, row))
            refit.decision_function(X[[row]])
        return (time.perf_counter() - start) * len(y) / timed

    return seconds


def mlp_job(request, what, rows, width, repeats=1):
    peer = request.replace("-", "_")
    peers = {"torch.func": lambda: getattr(DenseNetwork(rows, width), peer)} if hasattr(DenseNetwork, peer) else {}
    text = f"{what.format(rows)}, for an MLP of {51 * width + 10:,} parameters"
    return Job(f"{request}-{rows}x{width}", text, partial(ours, request, rows, width), peers, repeats)


INFLUENCE, RISK = "Influence of {:,} rows on 1,000 test losses", "Risk expansion from {:,} rows and 1,000 test rows"
LEFT_OUT, DIAGNOSIS = "Leave-one-out on {:,} rows with no retraining", "Diagnosis from {:,} rows and 1,000 test rows"
JOBS = [
    mlp_job("influence", INFLUENCE, 200, 6, repeats=10),
    *(mlp_job("influence", INFLUENCE, *shape, repeats=2) for shape in ((200, 37), (200, 91), (2000, 24))),
    mlp_job("population-risk", RISK, 100, 6, repeats=3),
    mlp_job("population-risk", RISK, 200, 91),
    mlp_job("leave-one-out", LEFT_OUT, 100, 6, repeats=10),
    mlp_job("leave-one-out", LEFT_OUT, 300, 120),
    mlp_job("diagnose", DIAGNOSIS, 100, 6, repeats=3),
    mlp_job("diagnose", DIAGNOSIS, 200, 91),
    *(
        Job(
            f"leave-one-out-{size}",
            f"Leave-one-out losses of a logistic model on {description}",
            lambda name=name: our_leave_one_out(name),
            {"scikit-learn refits": lambda name=name, timed=timed: warm_refits(name, timed)},
            repeats=2,
        )
        for size, name, description, timed in (
            ("small", "breast cancer", "the 569 rows of the breast cancer data", 40),
            ("large", "synthetic", "5,000 rows of 600 features and 10 classes", 4),
        )
    ),
]
