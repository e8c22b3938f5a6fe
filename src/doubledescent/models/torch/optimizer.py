"""SGD and Adam steps, equal to `torch.optim`'s.

On a small model `torch.optim` spends several times longer on its bookkeeping than on the update.
"""

from typing import Any

import torch

from doubledescent.training import ADAM_EPSILON, Training, adam_betas


class Optimizer:
    """Updates these parameters, all at one rate. Call it with gradients off."""

    def __init__(self, parameters: list[torch.Tensor], rate: float, training: Training) -> None:
        self._parameters, self._full_rate, self._rate, self._training = parameters, rate, rate, training
        adam = training.optimizer == "adam"
        self._means = [torch.zeros_like(each) for each in parameters if adam or training.momentum]
        self._squares = [torch.zeros_like(each) for each in parameters if adam]
        self._steps = 0
        self.state = [*self._means, *self._squares]  # the tensors that a step changes, beside the parameters

    def scale_rate(self, factor: float) -> None:
        """Take the next steps at `factor` times the full rate."""
        self._rate = self._full_rate * factor

    def step(self, gradients: list[torch.Tensor]) -> None:
        training = self._training
        if training.weight_decay:
            gradients = list(torch._foreach_add(gradients, self._parameters, alpha=training.weight_decay))
        if self._squares:
            self._adam_step(gradients)
            return
        if self._means:
            torch._foreach_mul_(self._means, training.momentum)
            torch._foreach_add_(self._means, gradients)
        torch._foreach_add_(self._parameters, self._means or gradients, alpha=-self._rate)

    def _adam_step(self, gradients: list[torch.Tensor]) -> None:
        self._steps += 1
        beta1, beta2 = adam_betas(self._training)
        root = (1 - beta2**self._steps) ** 0.5
        torch._foreach_lerp_(self._means, gradients, 1 - beta1)
        torch._foreach_mul_(self._squares, beta2)
        torch._foreach_addcmul_(self._squares, gradients, gradients, 1 - beta2)
        divisors = torch._foreach_sqrt(self._squares)
        torch._foreach_add_(divisors, ADAM_EPSILON * root)
        torch._foreach_addcdiv_(self._parameters, self._means, divisors, -self._rate * root / (1 - beta1**self._steps))


class FusedOptimizer(Optimizer):
    """One CUDA kernel a step. The rate and the count of steps lie on the device, where a captured graph reads them.

    The kernels take the rate in float32, whatever the parameters' precision.
    """

    def __init__(self, parameters: list[torch.Tensor], rate: float, training: Training) -> None:
        super().__init__(parameters, rate, training)
        self._device_rate, self._device_steps = (
            torch.full((), value, dtype=torch.float32, device=parameters[0].device) for value in (rate, 0)
        )
        self.state.append(self._device_steps)

    def scale_rate(self, factor: float) -> None:
        self._device_rate.fill_(self._full_rate * factor)

    def step(self, gradients: list[torch.Tensor]) -> None:
        training, parameters = self._training, self._parameters
        settings: dict[str, Any] = {"lr": self._device_rate, "weight_decay": training.weight_decay, "maximize": False}
        if self._squares:
            steps, (beta1, beta2) = [self._device_steps.add_(1)] * len(parameters), adam_betas(training)
            settings |= {"beta1": beta1, "beta2": beta2, "eps": ADAM_EPSILON, "amsgrad": False}
            torch._fused_adam_(parameters, gradients, self._means, self._squares, [], steps, **settings)
        else:
            settings |= {"momentum": training.momentum, "dampening": 0.0, "nesterov": False, "is_first_step": False}
            torch._fused_sgd_(parameters, gradients, self._means, **settings)
