"""The Jacobian of any parameters at all, made by autograd a few rows at a time and never kept."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from doubledescent.analysis.backend import spans
from doubledescent.analysis.blocks import Block
from doubledescent.analysis.dense_layers import rows_of
from doubledescent.models.torch.backend import TorchBackend
from doubledescent.models.torch.costs import PROBE_ROWS
from doubledescent.models.torch.derivatives import agree, differentiating, flatten, gradients, noise, unflatten
from doubledescent.models.torch.forward import Evaluation
from doubledescent.models.torch.inputs import has_rows, row_count
from doubledescent.models.torch.precision import Float64, leaves, map_leaves

PANEL = 32  # chunks of the Jacobian held at once for a kernel: 512 MB in main memory


@dataclass(frozen=True, eq=False)
class AutogradBlock(Block):
    backend: TorchBackend
    columns: np.ndarray
    evaluation: Evaluation
    tensors: tuple[torch.Tensor, ...]
    rows: np.ndarray
    factors: torch.Tensor  # (n, R, K) or (1, R, K): our R outputs from the module's K
    vectorised: bool  # vmap can follow the module

    @classmethod
    @differentiating()
    def of(cls, evaluation: Evaluation, names: list[str]) -> Self:
        """The block of the named parameters. It is vectorised if that agrees with plain autograd on a few rows."""
        forward, backend = evaluation.forward, evaluation.forward.backend
        columns = np.concatenate([np.arange(forward.places[name].start, forward.places[name].stop) for name in names])
        tensors, identity = tuple(forward.tensors[name] for name in names), backend.array(np.eye(evaluation.count))
        block = cls(backend, columns, evaluation, tensors, np.arange(len(evaluation.inputs)), identity[None], True)
        probe = block.take(slice(PROBE_ROWS))
        probe = probe.mix(noise(backend.zeros(len(probe.rows), 1, evaluation.count)))
        try:
            works = agree(probe.jacobian().sum(dim=(0, 1)), probe.vjp(backend.zeros(len(probe.rows), 1, 1) + 1)[:, 0])
        except Exception:  # whatever vmap makes the user's code raise, the plain loop gives the same numbers
            works = False
        return replace(block, vectorised=works)

    @property
    def count(self) -> int:
        return self.factors.shape[1]

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, rows=self.rows[rows], factors=rows_of(self.factors, rows))

    def mix(self, factors: torch.Tensor) -> Self:
        return replace(self, factors=factors @ self.factors)

    def restrict(self, keep: np.ndarray, columns: np.ndarray) -> Self:
        ends = np.cumsum([tensor.numel() for tensor in self.tensors])
        kept = tuple(tensor for tensor, end in zip(self.tensors, ends, strict=True) if keep[end - 1])
        return replace(self, columns=columns, tensors=kept)

    def jacobian(self) -> torch.Tensor:
        jacobian = self.backend.zeros(len(self.rows), self.count, len(self.columns))
        for span, batch in self._batches():
            self._fill(jacobian[span], span, batch)
        return jacobian

    @differentiating()
    def jvp(self, vectors: torch.Tensor) -> torch.Tensor:
        moved = self.backend.zeros(len(self.rows), self.count, vectors.shape[1])
        if self._jacobian_pays(vectors.shape[1]) or not self.evaluation.twice_differentiable:
            for span, jacobian in self._jacobians():
                moved[span] = jacobian @ vectors
            return moved
        for span, outputs in self._passes():
            # Jᵀu is linear in u, so its derivative along v is Jv. Not every layer has a forward mode.
            cotangent = torch.zeros_like(outputs, requires_grad=True)
            pulled = gradients([outputs], self.tensors, [cotangent], graph=True)
            for number, vector in enumerate(vectors.T):
                moved[span, :, number] = gradients(pulled, [cotangent], unflatten(vector, self.tensors))[0]
        return moved

    @differentiating()
    def vjp(self, cotangents: torch.Tensor) -> torch.Tensor:
        total = self.backend.zeros(len(self.columns), cotangents.shape[2])
        if self._jacobian_pays(cotangents.shape[2]):
            for span, jacobian in self._jacobians():
                total.addmm_(jacobian.flatten(0, 1).T, cotangents[span].flatten(0, 1))
            return total
        for span, outputs in self._passes():
            for number in range(cotangents.shape[2]):
                total[:, number] += flatten(gradients([outputs], self.tensors, [cotangents[span, :, number]]))
        return total

    def row_kernels(self) -> torch.Tensor:
        return torch.cat([jacobian @ jacobian.mT for _, jacobian in self._jacobians()])

    def add_kernel(self, total: torch.Tensor, other: Self | None) -> None:
        """Holds one panel of the other side's rows, and makes ours afresh for each panel."""
        right, size = self if other is None else other, len(self.columns)
        room = min(PANEL * self.backend.chunk, self.backend.free_memory() / 32)
        for panel in spans(len(right.rows), room / (right.count * size)):
            held = right.take(panel).jacobian().reshape(-1, size)
            stripe = total[:, panel.start * right.count : panel.stop * right.count]
            if other is None:
                self.backend.add_gram(stripe[panel.start * self.count : panel.stop * self.count], held)
            first = panel.stop if other is None else 0
            for span in spans(len(self.rows) - first, room / 8 / (self.count * size)):
                rows = slice(first + span.start, first + span.stop)
                place = stripe[rows.start * self.count : rows.stop * self.count]
                place.addmm_(self.take(rows).jacobian().reshape(-1, size), held.T)
            del held

    def _jacobian_pays(self, vectors: int) -> bool:
        return vectors > self.count * (2 if self.vectorised else len(self.rows))

    def _passes(self) -> Iterator[tuple[slice, torch.Tensor]]:
        for span, batch in self.evaluation.batches(self.rows):
            yield span, (rows_of(self.factors, span) @ self.evaluation.outputs(batch)[:, :, None])[:, :, 0]

    def _batches(self) -> Iterator[tuple[slice, Any]]:
        # The backward pass frees each layer's gradients as it goes, so only a part of them is held at once.
        return self.evaluation.batches(self.rows, self.count * (self.evaluation.row_cost / 4 + len(self.columns)))

    def _jacobians(self) -> Iterator[tuple[slice, torch.Tensor]]:
        for span, batch in self._batches():
            jacobian = self.backend.zeros(span.stop - span.start, self.count, len(self.columns))
            self._fill(jacobian, span, batch)
            yield span, jacobian

    @differentiating()
    def _fill(self, jacobian: torch.Tensor, span: slice, batch: Any) -> None:
        factors = rows_of(self.factors, span).expand(len(jacobian), -1, -1)
        if self.vectorised:
            places = jacobian.split([tensor.numel() for tensor in self.tensors], dim=2)
            for place, part in zip(places, self._mapped(batch, factors), strict=True):
                place.view(part.shape).copy_(part)
            return
        for number, row in enumerate(self.rows[span]):
            # The row goes in twice, since many modules mistake a batch of one.
            outputs = self.evaluation.outputs(self.evaluation.inputs.batch(np.array([row, row]), self.backend.device))
            for output, factor in enumerate(factors[number]):
                jacobian[number, output] = flatten(gradients([outputs[0]], self.tensors, [factor]))

    def _mapped(self, batch: Any, factors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        per_row = [leaf for leaf in leaves(batch) if has_rows(leaf, row_count(batch))]

        def one_row(factor: torch.Tensor, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
            own = {id(leaf): value[None] for leaf, value in zip(per_row, values, strict=True)}
            row = map_leaves(lambda leaf: own.get(id(leaf), leaf), batch)

            def outputs(*tensors: torch.Tensor) -> torch.Tensor:
                mode = Float64(dict(zip(map(id, self.tensors), tensors, strict=True)))
                return self.evaluation.outputs(row, mode)[0]

            return torch.vmap(torch.func.vjp(outputs, *self.tensors)[1])(factor)

        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            return torch.vmap(one_row)(factors, *per_row)
