"""The analysis on a torch device, the eigensolver included."""

import numpy as np
import torch

from doubledescent.analysis.backend import CHUNK, Backend, spans
from doubledescent.models.torch.devices import free_on_device

_LARGEST_ON_GPU = 20_000  # cuSOLVER counts its workspace in 32 bits, and fails from about 23,000 rows
_SOLVER_COPIES = 6  # of the matrix, which its eigensolver may need in all


class TorchBackend(Backend):
    """float64 tensors on one device. Apple's GPUs have no float64, so their models are analysed on the CPU."""

    xp = torch

    def __init__(self, device: torch.device) -> None:
        self.device = torch.device("cpu") if device.type == "mps" else device
        self.in_main_memory = self.device.type == "cpu"
        self.chunk = CHUNK if self.in_main_memory else 16 * CHUNK  # a GPU needs large pieces to be busy

    def array(self, values: np.ndarray) -> torch.Tensor:
        with torch.inference_mode(False):
            return torch.from_numpy(np.require(values, np.float64, ["C", "W"])).to(self.device)

    def numpy(self, values: torch.Tensor) -> np.ndarray:
        return values.detach().cpu().numpy()

    def zeros(self, *shape: int) -> torch.Tensor:
        if self.in_main_memory:  # NumPy's zeros cost nothing until they are written, and half of a Gram matrix never is
            return self.array(np.zeros(shape))
        with torch.inference_mode(False):
            return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def free_memory(self) -> int:
        return min(self._free_on_device(), super().free_memory())

    def eigenvalues(self, lower: torch.Tensor) -> np.ndarray:
        if self._solves_on_device(lower):
            return self.numpy(torch.linalg.eigvalsh(lower, UPLO="L"))
        return super().eigenvalues(self.numpy(lower))  # in place, and faster than torch's

    def eigenpairs(self, lower: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        return super().eigenpairs(lower if self._solves_on_device(lower) else lower.cpu())

    def add_gram(self, total: torch.Tensor, rows: torch.Tensor) -> None:
        """Add at least the lower triangle of rows·rowsᵀ, in stripes: torch has no product that skips the other half."""
        for span in spans(len(rows), max(len(rows) / 8, 192 if self.in_main_memory else 1024)):
            total[span, : span.stop].addmm_(rows[span], rows[: span.stop].T)

    def _solves_on_device(self, lower: torch.Tensor) -> bool:
        if self.in_main_memory or len(lower) > _LARGEST_ON_GPU:
            return False
        return _SOLVER_COPIES * lower.nbytes < self._free_on_device()

    def _free_on_device(self) -> int:
        free = free_on_device(self.device)
        return super().free_memory() if free is None else free
