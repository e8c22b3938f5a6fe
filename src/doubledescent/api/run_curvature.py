"""The curvature of a model from a run. Its rows come raw, and are read and encoded as the sweep did."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doubledescent.analysis.curvature import Curvature
from doubledescent.analysis.linearization import Linearization
from doubledescent.analysis.ties import group_codes
from doubledescent.api.curvatures import curvature
from doubledescent.api.subjects import Subject, selected
from doubledescent.api.users_rows import RawRows
from doubledescent.data.dependence import key_cells
from doubledescent.data.labelling import present_targets
from doubledescent.data.names import matching_columns
from doubledescent.data.parts import Part, is_frame, read_part
from doubledescent.data.rows import Rows
from doubledescent.sweeps.record import Setting
from doubledescent.sweeps.stored_model import StoredModel


@dataclass(frozen=True, eq=False)
class RunReader:
    """Reads rows for a stored model. A table's target and groups are by default the columns that the sweep named."""

    stored: StoredModel
    setting: Setting
    target: Any

    def rows(self, data: Any) -> Rows:
        """Rows with no target are left out of a table, as in the sweep."""
        return self._encoded(*self._part(data))

    def training_rows(self, data: Any, groups: Any) -> tuple[Rows, Any, tuple[str, ...]]:
        """The rows with their groups, their raw features, and warnings if they are unlike those that it trained on."""
        part, present = self._part(data)
        rows, column, warnings = self._encoded(part, present), self.setting.group_column, []
        if groups is None and column and is_frame(part.features) and matching_columns(part.features, column):
            groups = column
        if groups is not None:
            rows = replace(rows, groups=group_codes(key_cells(groups, "groups", part)[0][present], len(rows)))
        elif self.setting.grouped:
            warnings.append(
                "The sweep kept groups together, but these rows come with none, so they count as independent and "
                "leave-one-out may be too low. Pass groups=."
            )
        if len(rows) != self.stored.cell.samples:
            warnings.append(
                f"The model trained on {self.stored.cell.samples:,} rows, and these are {len(rows):,}. "
                "Leave-one-out, influence and risk estimates hold only for its own training rows."
            )
        return rows, part.where(present).features, tuple(warnings)

    def _part(self, data: Any) -> tuple[Part, np.ndarray]:
        target = self.setting.targets if self.target is None else self.target
        part = read_part(data, [target] if isinstance(target, str | int) else target, "data")
        classes = self.stored.encoder.classes
        width = self.stored.shape.outputs if classes is None else part.targets.shape[1]
        return part, present_targets(part, width, text=classes is not None and classes.dtype.kind == "U")[1]

    def _encoded(self, part: Part, present: np.ndarray) -> Rows:
        encoder, part = self.stored.encoder, part.where(present)
        return Rows(encoder.transform(part.features), encoder.encode_targets(part.targets), np.flatnonzero(present))


def stored_curvature(
    reader: RunReader, rows: Rows, loss: Any, weight_decay: float | None, parameters: Any
) -> Curvature:
    """The curvature on encoded rows, in the targets' own units."""
    stored = reader.stored
    if not stored.family.differentiable:
        return _of_estimator(reader, rows, loss, weight_decay, parameters)
    whole = stored.curvature(rows)
    subject = _EncodedSubject(stored, whole.linearization, parameters)
    objective = subject.objective(whole.loss.name if loss is None else loss, whole.y, None)

    def on_rows(other: Any) -> tuple[Linearization, np.ndarray]:
        found = reader.rows(other)
        return subject.linearize(RawRows([found.X], found.y)), subject.targets(objective.loss, stored.unscaled(found.y))

    initial = whole.initial
    return replace(
        whole,
        linearization=subject.linearization,
        loss=objective.loss,
        y=objective.y,
        weight_decay=whole.weight_decay if weight_decay is None else weight_decay,
        unpenalised=stored.family.unpenalised(subject.linearization),
        initial=initial and (lambda: selected(initial(), parameters)),
        on_rows=on_rows,
        on_inputs=lambda X: selected(stored.linearize(stored.encoder.transform(X)), parameters),
    )


def _of_estimator(reader: RunReader, rows: Rows, loss: Any, weight_decay: float | None, parameters: Any) -> Curvature:
    """The fitted estimator's own curvature, with the scaling of its targets undone."""
    from doubledescent.models.estimator_outputs import FittedEstimator, estimator_inputs

    stored, encoder, fitted = reader.stored, reader.stored.encoder, reader.stored.fitted
    assert isinstance(fitted, FittedEstimator)

    def as_fitted(encoded: Rows) -> tuple[Any, np.ndarray]:
        return estimator_inputs(encoded.X, fitted.raw), encoded.y if fitted.labels is None else fitted.labels[encoded.y]

    inner = curvature(fitted.estimator, as_fitted(rows), loss, parameters=parameters)

    def unscaled(linearization: Linearization, y: np.ndarray) -> tuple[Linearization, np.ndarray]:
        return linearization.rescaled(encoder.target_scale, encoder.target_offset), stored.unscaled(y)

    read_rows, read_inputs = inner.on_rows, inner.on_inputs
    assert read_rows is not None and read_inputs is not None
    linearization, y = unscaled(inner.linearization, inner.y)
    return replace(
        inner,
        linearization=linearization,
        y=y,
        weight_decay=inner.weight_decay * encoder.target_scale**2 if weight_decay is None else weight_decay,
        groups=rows.groups,
        index=rows.index,
        on_rows=lambda other: unscaled(*read_rows(as_fitted(reader.rows(other)))),
        on_inputs=lambda X: unscaled(read_inputs(estimator_inputs(encoder.transform(X), fitted.raw)), inner.y)[0],
    )


class _EncodedSubject(Subject):
    """A stored model on rows that are already encoded."""

    def __init__(self, stored: StoredModel, linearization: Linearization, parameters: Any) -> None:
        self.stored, self.parameters = stored, parameters
        self.linearization = selected(linearization, parameters)

    def linearize(self, rows: RawRows) -> Linearization:
        return selected(self.stored.linearize(rows.X), self.parameters)
