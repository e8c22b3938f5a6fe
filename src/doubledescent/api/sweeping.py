"""`dd.sweep`: checks what the user passed, and runs the sweep."""

import inspect
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

from doubledescent.api.families import as_family
from doubledescent.api.run import Run
from doubledescent.data.source import Source, load_source
from doubledescent.data.splits import Sampling, Splitter
from doubledescent.errors import InputError, check_choice, check_count
from doubledescent.models.family import Family, Width
from doubledescent.sweeps.conduct import conduct, open_workers
from doubledescent.sweeps.experiment import Experiment
from doubledescent.sweeps.plan import make_plan
from doubledescent.sweeps.progress import Progress
from doubledescent.sweeps.request import AXES, Request
from doubledescent.sweeps.runner import Runner
from doubledescent.sweeps.store import RunFolder, Store
from doubledescent.training import Training

if TYPE_CHECKING:
    from doubledescent.models.estimators import EstimatorFamily


class DataOptions(TypedDict, total=False):
    """How the data is read, split and prepared."""

    target: Any
    test: Any
    validation: Any
    train_size: int | None
    label_noise: float
    scale: bool
    groups: Any
    time: Any
    drop: Any
    keep: Any
    task: str | None
    downscale: int | None


_SAMPLING_OPTIONS = ("train_size", "label_noise", "scale")


def sweep(
    data: Any,
    *,
    model: Any = "mlp",
    over: str | None = None,
    values: Any = None,
    width: Width | None = None,
    loss: str | None = None,
    training: Training | None = None,
    seeds: int = 5,
    seed: int = 0,
    fix: bool = False,
    penalty: str | None = None,
    curvature: bool | None = None,
    analysis: bool = False,
    out: str | os.PathLike[str] | None = None,
    device: Any = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = True,
    command: str | None = None,
    **options: Unpack[DataOptions],
) -> Run:
    """Train a family of models along one axis, and judge whether their test loss has a peak.

    data: a name, a file or DataFrame with `target=`, (X, y), or a torch Dataset. See DataOptions for the rest.
    model: "mlp", "cnn", "random-features", "linear", MLP(...), a scikit-learn estimator, or width -> torch module.
    over: "width", "samples", "epochs", or a parameter of the estimator. `width` fixes the width on the other axes.
        By default "width", or "samples" for a model that has no width or cannot be wide enough to peak.
    values: positions on the axis. By default they are dense around the forecast threshold.
    seeds: how many replicates, each with its own training rows and initial weights. `seed` changes them all.
    fix: also try the remedies. For an estimator, `penalty` names the parameter to tune.
    curvature: True measures every spectrum that fits in memory; None, those that do not dwarf the training.
    analysis: also record leave-one-out and the risk expansion of each model.
    out: a run folder. Sweeping into it again trains only what it lacks.
    command: what the report gives for repeating the run, in place of this call.
    """
    command = command or _call_text(locals())
    if unknown := sorted(set(options) - set(DataOptions.__annotations__)):
        hint = " Pass it in training=dd.Training(...)." if hasattr(Training, unknown[0]) else ""
        raise InputError(f"sweep has no option {unknown[0]!r}.{hint}")
    if not isinstance(training, Training | None):
        raise InputError(f"training is a {type(training).__name__}, but must be a dd.Training.")
    family = as_family(model, device)
    curvature = None if curvature is None else bool(curvature)
    axis = over or ("width" if family.differentiable else "samples")
    request = Request(axis, values, width, seeds, training or Training(), fix, penalty, curvature, analysis)
    _check_fit(request, family)
    workers = None if workers is None else check_count("workers", workers)
    splitter = _splitter(data, dict(options), seed, request, family)
    experiment = Experiment(splitter, family, _loss_name(loss, splitter.source, family))
    plan = make_plan(experiment, request)
    if over is None and values is None and (plan.threshold or 0) > plan.points[-1].position:
        # A linear model runs out of features before it reaches the threshold, but fewer rows bring it there.
        request = replace(request, over="samples")
        plan = make_plan(experiment, request)
    store = Store() if out is None else RunFolder(out)
    with open_workers(experiment, workers, scheduler) as pool, Progress(progress) as bars:
        return conduct(
            Runner(experiment, store, pool, bars),
            request,
            plan,
            command,
            lambda record: Run(record, store, family, experiment, workers=workers, progress=progress).save(),
        )


def _check_fit(request: Request, family: Family) -> None:
    """Refuse the options that mean nothing for this kind of model."""
    if family.differentiable:
        check_choice("over", request.over, AXES)
        if request.penalty is not None:
            raise InputError("penalty names a parameter of a scikit-learn estimator. For this model, leave it out.")
        return
    if request.over in ("width", "epochs") or request.width is not None:
        raise InputError('An estimator has no width or epochs. Sweep over "samples", or over one of its parameters.')
    if request.fix and request.penalty is None:
        raise InputError('To fix an estimator, name the parameter that regularises it, as in penalty="alpha".')
    if request.penalty is not None and (request.penalty == request.over or not request.fix):
        raise InputError("penalty is the parameter that fix=True tunes. It needs fix=True, and cannot be the axis.")
    if request.penalty is not None:
        cast("EstimatorFamily", family).check_parameter(request.penalty)
    if request.analysis or request.curvature:
        raise InputError("A sweep of an estimator has no spectra or analysis. Pass a fitted one to dd.diagnose.")


def _splitter(data: Any, options: dict[str, Any], seed: int, request: Request, family: Family) -> Splitter:
    sampling = Sampling(
        **{name: options.pop(name) for name in _SAMPLING_OPTIONS if name in options},
        seed=seed,
        leave_one_out=family.closed_form and request.over != "epochs",
        encode=not getattr(family, "takes_raw_columns", False),
    )
    splitter = Splitter(load_source(data, **options), sampling)
    most = request.values[-1] if request.over == "samples" and request.values else 0
    if splitter.available < most < splitter.total and sampling.train_size is None:
        # Asking for more training rows shrinks the held-out ones.
        return Splitter(splitter.source, replace(sampling, train_size=most))
    return splitter


def _loss_name(loss: Any, source: Source, family: Family) -> str:
    classes = source.classes
    name = check_choice(
        "loss", family.default_loss(classes is not None) if loss is None else loss, ("mse", "ce", "bce")
    )
    if name != "mse" and classes is None:
        raise InputError(f'loss is {name!r}, but the targets are real numbers. Use "mse", or task="classification".')
    if name == "bce" and classes is not None and len(classes) != 2:
        raise InputError(f'loss is "bce", which needs 2 classes, but there are {len(classes)}. Use "ce".')
    return name


def _call_text(arguments: dict[str, Any]) -> str:
    """The call, without the options left at their defaults. What has no short text goes by its option's name."""

    def text(name: str, value: Any) -> str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(value, Training | Family):
            return f"dd.{value!r}" if len(repr(value)) < 300 and "<" not in repr(value) else name
        if name in ("values", "seeds", "seed", "width") and hasattr(value, "tolist"):
            return repr(value.tolist())
        plain = isinstance(value, str | int | float) or name in ("values", "width", "target", "drop", "keep")
        return repr(value) if plain else name

    defaults = inspect.signature(sweep).parameters
    given = {
        name: value
        for name, value in arguments.items()
        if name not in ("data", "options", "progress") and repr(value) != repr(defaults[name].default)
    }
    words = (
        f"{name}={text(name, value)}" for name, value in (given | arguments["options"]).items() if value is not None
    )
    return f"dd.sweep({', '.join([text('data', arguments['data']), *words])})"
