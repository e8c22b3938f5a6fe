"""SGD and Adam steps, equal to `torch.optim`'s.

On a small model `torch.optim` spends several times longer on its bookkeeping than on the update.
"""

import torch

from doubledescent.training import ADAM_EPSILON, Training, adam_betas


class Optimizer:
    """Updates these parameters, all at one rate. Call it with gradients off."""

    def __init__(self, parameters: list[torch.Tensor], rate: float, training: Training) -> None:
        self._parameters, self._rate, self._training = parameters, rate, training
        adam = training.optimizer == "adam"
        self._means = [torch.zeros_like(each) for each in parameters if adam or training.momentum]
        self._squares = [torch.zeros_like(each) for each in parameters if adam]
        self._steps = 0

    def step(self, gradients: list[torch.Tensor], factor: float) -> None:
        """At `factor` times the full rate."""
        training, rate = self._training, self._rate * factor
        if training.weight_decay:
            gradients = list(torch._foreach_add(gradients, self._parameters, alpha=training.weight_decay))
        if self._squares:
            self._adam_step(gradients, rate)
            return
        if self._means:
            torch._foreach_mul_(self._means, training.momentum)
            torch._foreach_add_(self._means, gradients)
        torch._foreach_add_(self._parameters, self._means or gradients, alpha=-rate)

    def _adam_step(self, gradients: list[torch.Tensor], rate: float) -> None:
        self._steps += 1
        beta1, beta2 = adam_betas(self._training)
        root = (1 - beta2**self._steps) ** 0.5
        torch._foreach_lerp_(self._means, gradients, 1 - beta1)
        torch._foreach_mul_(self._squares, beta2)
        torch._foreach_addcmul_(self._squares, gradients, gradients, 1 - beta2)
        divisors = torch._foreach_sqrt(self._squares)
        torch._foreach_add_(divisors, ADAM_EPSILON * root)
        torch._foreach_addcdiv_(self._parameters, self._means, divisors, -rate * root / (1 - beta1**self._steps))
