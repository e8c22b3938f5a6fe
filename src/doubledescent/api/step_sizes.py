"""`dd.layer_step_sizes`: one step size per layer, as parameter groups for a torch optimiser."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from doubledescent.analysis.threads import one_blas_thread
from doubledescent.api.curvatures import KnowsCurvature, curvature, is_module
from doubledescent.remedies.step_sizes import SAFETY, LayerSteps, layer_steps


class ParameterGroups(list[dict[str, Any]]):
    """One dict for each layer, with its "params", "lr" and "name". `steps` holds the evidence."""

    def __init__(self, groups: Iterable[dict[str, Any]], steps: LayerSteps) -> None:
        super().__init__(groups)
        self.steps = steps

    @property
    def rates(self) -> tuple[float, ...]:
        """The step sizes in the layers' order, as `dd.Training(learning_rate=...)` takes them."""
        return self.steps.rates

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.steps.warnings

    def __repr__(self) -> str:
        return repr(self.steps)

    def _repr_html_(self) -> str:
        return self.steps._repr_html_()


def layer_step_sizes(
    model: Any,
    data: Any = None,
    loss: Any = None,
    weight_decay: float | None = None,
    *,
    batch_size: int | None = None,
    safety: float = SAFETY,
    target: Any = None,
) -> ParameterGroups:
    """Step sizes for plain SGD with which every layer learns at one pace. Call it before training.

    The first four arguments are those of `dd.curvature`. A layer is a module that owns trainable parameters.
    batch_size: that of training, if it is not the whole data set. By default a DataLoader's own.
    safety: a factor on every step. Lower it if the training loss jumps.

    For a model that is no torch module, "params" holds the parameters' names. A model from a run gets the steps
    for training it again: from its initial weights, on its standardised targets and at its batch size.
    """
    found = curvature(model, data, loss, weight_decay, target=target)
    batch_size = getattr(data, "batch_size", None) if batch_size is None else batch_size
    if isinstance(model, KnowsCurvature):
        found, own_batch_size = model.as_trained(found)
        batch_size = own_batch_size if batch_size is None else batch_size
    problem = found.linearization, found.loss, found.y, found.weight_decay
    with one_blas_thread() if is_module(model) else nullcontext():  # ARPACK and torch take turns
        steps = layer_steps(*problem, batch_size=batch_size, safety=safety, split=True)
    # A wrapper such as torch.compile changes the names, but not the order.
    trainable = [each for each in model.parameters() if each.requires_grad] if is_module(model) else found.names
    tensors = dict(zip(found.names, trainable, strict=True))
    groups = (
        {"params": [tensors[name] for name in names], "lr": rate, "name": layer}
        for (layer, names), rate in zip(steps.layers.items(), steps.rates, strict=True)
    )
    return ParameterGroups(groups, steps)
