"""Which rows each replicate trains, validates and tests on."""

from dataclasses import dataclass

import numpy as np

from doubledescent.data.cells import distinct_categories
from doubledescent.data.columns import MAX_CATEGORIES
from doubledescent.data.encoding import fit_encoder
from doubledescent.data.limits import require_values
from doubledescent.data.names import counted
from doubledescent.data.partitions import Structure, stratified_order
from doubledescent.data.rows import Rows, Split
from doubledescent.data.source import Source
from doubledescent.errors import InputError, check_count, check_number

FOLDS = 5
SMALL_TABLE = 2_000  # rows
MOST_HELD_OUT = 2_000  # rows each for test and validation, where we choose them
TEST_SHARE, VALIDATION_SHARE, CARVED_SHARE = 0.25, 0.15, 0.2
_FEWEST_ROWS = 5
_REMEMBERED_POSITIONS = 10_000_000
_PLENTY_LEFT_OVER = 500  # a train_size that leaves this many rows of a small table needs no cross-validation

# Each use of randomness has a stream of its own, so that none shifts another.
_HOLD_OUT, _FOLD, _ORDER, _NOISE, _VALIDATION_NOISE, _CARVE = range(6)


@dataclass(frozen=True)
class Sampling:
    """How rows are drawn and prepared. `encode=False` hands them as they are to a model that prepares its own."""

    train_size: int | None = None
    label_noise: float = 0.0
    scale: bool = True
    seed: int = 0
    leave_one_out: bool = False
    encode: bool = True

    def __post_init__(self) -> None:
        if self.train_size is not None:
            object.__setattr__(self, "train_size", check_count("train_size", self.train_size))
        object.__setattr__(self, "label_noise", check_number("label_noise", self.label_noise))
        object.__setattr__(self, "seed", check_count("seed", self.seed, least=0))
        for name in ("scale", "leave_one_out", "encode"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} is {value!r}, but must be True or False.")
            object.__setattr__(self, name, bool(value))


class Splitter:
    """Makes any replicate's split at any size, as a pure function of the source and the sampling."""

    def __init__(self, source: Source, sampling: Sampling) -> None:
        _check(source, sampling)
        self.source, self.sampling = source, sampling
        self.total = source.own_rows
        strata = np.zeros(self.total, dtype=np.int64) if source.codes is None else source.codes[: self.total]
        self._structure = Structure(strata, source.groups, source.times)
        self._validation = source.fixed_validation
        self._orders: dict[int, tuple[np.ndarray, np.ndarray | None]] = {}
        self.scheme = self._choose_scheme()
        self._folds = self._first_folds()
        self.available = min(len(kept) for kept, _ in self._folds)
        self.train_size = sampling.train_size or min(source.default_train_size or self.available, self.available)
        self._require(self.train_size, "train_size")
        self.has_validation = self._validation is not None
        self._slots = self._category_slots()
        self.notes = tuple(self._describe())

    def split(self, replicate: int, samples: int, carve: bool = False) -> Split:
        """`samples` training rows, in the source's order. `carve` moves a fifth of them to validation."""
        return self._encode(*self._draw(replicate, samples, carve))

    def outline(self, like: Split, replicate: int, samples: int, carve: bool = False) -> Split:
        """The sizes and shapes of that split, at no cost in time or memory: each row repeats the first of `like`."""

        def repeated(index: np.ndarray) -> Rows:
            X, y = (np.broadcast_to(each[0], (len(index), *each.shape[1:])) for each in (like.train.X, like.train.y))
            return Rows(X, y, index)

        (train, _), (validation, _), test = self._draw(replicate, samples, carve)
        held_out = (None if index is None else repeated(index) for index in (validation, test))
        return Split(repeated(train), next(held_out), next(held_out), like.encoder)

    def _draw(self, replicate: int, samples: int, carve: bool) -> tuple[tuple, tuple, np.ndarray | None]:
        """The positions and the noisy targets of the training and the validation rows, and the test rows' positions."""
        self._require(samples, "samples")
        order, test = self._order(replicate)
        drawn = order[:samples]
        if test is None and self.source.groups is None and 2 * samples <= len(order):
            # The unused rows outnumber the training rows, and so score the model better than leave-one-out does.
            test = np.sort(order[samples:])
        ascending = np.argsort(drawn)
        train, y = drawn[ascending], self._noisy(drawn, order, _NOISE, replicate)[ascending]
        validation, validation_y = self._validation, None
        if carve:
            count = max(1, round(CARVED_SHARE * samples))
            kept, validation = self._structure.hold_out(train, count, self._rng(_CARVE, replicate, samples))
            train, y, validation_y = kept, y[np.searchsorted(train, kept)], y[np.searchsorted(train, validation)]
        elif validation is not None:
            shuffle = self._rng(_ORDER).permutation(len(validation))
            validation_y = self._noisy(validation[shuffle], order, _VALIDATION_NOISE, replicate)[np.argsort(shuffle)]
        rows = sum(len(index) for index in (train, validation, test) if index is not None)
        require_values(rows * (self.source.features.size // len(self.source)), 16, f"A split of {rows:,} rows")
        return (train, y), (validation, validation_y), test

    def _encode(self, train: tuple, validation: tuple, test: np.ndarray | None) -> Split:
        source = self.source
        scale = self.sampling.scale and self.sampling.encode
        encoder, X = fit_encoder(source, source.raw_rows(train[0])[0], train[1], scale, self._slots)

        def encoded(index: np.ndarray, y: np.ndarray, X: np.ndarray | None = None) -> Rows:
            X = encoder.transform(source.raw_rows(index)[0]) if X is None else X
            y = y if source.codes is not None else (y - encoder.target_offset) / encoder.target_scale
            grouped = source.groups is not None and index[0] < self.total
            return Rows(X, y, index, source.groups[index] if source.groups is not None and grouped else None)

        return Split(
            encoded(train[0], train[1], X),
            None if validation[0] is None else encoded(*validation),
            None if test is None else encoded(test, self._clean(test)),
            encoder,
        )

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.sampling.seed, spawn_key=stream))

    def _require(self, samples: int, name: str) -> None:
        if check_count(name, samples) > self.available:
            raise InputError(
                f"{name} is {samples:,}, but only {self.available:,} of the {self.total:,} rows can be trained on"
                + (
                    " once test rows are held out. Ask for fewer, or pass test=."
                    if self.available < self.total
                    else "."
                )
            )

    def _choose_scheme(self) -> str:
        source, size = self.source, self.sampling.train_size
        plenty = size is not None and self.total - size >= max(
            _PLENTY_LEFT_OVER, (TEST_SHARE + VALIDATION_SHARE) * self.total
        )
        if source.fixed_test is not None or source.default_train_size or self.total > SMALL_TABLE or plenty:
            return "held-out"
        # Under label noise the left-out rows would be test rows with noisy labels.
        whole = self.sampling.leave_one_out and source.times is None and not self.sampling.label_noise
        return "leave-one-out" if whole else "cross-validated"

    def _first_folds(self) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """The (rows to draw from, test rows) of the first repeat."""
        rows = np.arange(self.total)
        if self.scheme == "cross-validated":
            return list(self._structure.folds(rows, FOLDS, self._rng(_FOLD, 0)))
        if self.scheme == "leave-one-out":
            self._structure.folds(rows, 2, self._rng(_FOLD, 0))  # refuses a single group
            return [(rows, None)]
        rng, test, size = self._rng(_HOLD_OUT), self.source.fixed_test, self.sampling.train_size
        if test is None:
            rows, test = self._hold_out(rows, TEST_SHARE, rng, optional=False)
        if self._validation is None and (size is not None or not self.source.test_given):
            rows, self._validation = self._hold_out(rows, VALIDATION_SHARE, rng, optional=True)
        return [(rows, test)]

    def _hold_out(
        self, rows: np.ndarray, share: float, rng: np.random.Generator, optional: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Hold out a share of all rows. For train_size it shrinks, to a quarter and then, if optional, to none."""
        wanted = min(MOST_HELD_OUT, max(1, round(share * self.total)))
        size, least = self.sampling.train_size or 1, max(1, wanted // 4)
        count = min(wanted, len(rows) - size)
        if optional and (count < least or not self._divisible(rows)):
            return rows, None
        kept, held = self._structure.hold_out(rows, max(count, least), rng)
        if optional and len(kept) < size:  # whole groups or times took more than was spare
            return rows, None
        if len(held) > MOST_HELD_OUT:
            held = np.sort(rng.choice(held, MOST_HELD_OUT, replace=False))
        return kept, held

    def _divisible(self, rows: np.ndarray) -> bool:
        return all(ties is None or np.ptp(ties[rows]) > 0 for ties in (self.source.groups, self.source.times))

    def _order(self, replicate: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The order in which a replicate draws its training rows, and its test rows."""
        if replicate in self._orders:
            return self._orders[replicate]
        repeat, fold = divmod(replicate, len(self._folds))
        folds = self._folds
        if repeat and self.scheme == "cross-validated" and self.source.times is None:
            folds = list(self._structure.folds(np.arange(self.total), FOLDS, self._rng(_FOLD, repeat)))
        rows, test = folds[fold]
        order = stratified_order(self._structure.strata[rows], self._rng(_ORDER, replicate), each_first=True)
        if len(self._orders) * len(rows) < _REMEMBERED_POSITIONS:  # threads that race here store the same thing
            self._orders[replicate] = rows[order], test
        return rows[order], test

    def _clean(self, rows: np.ndarray) -> np.ndarray:
        return (self.source.targets if self.source.codes is None else self.source.codes)[rows]

    def _noisy(self, rows: np.ndarray, pool: np.ndarray, *stream: int) -> np.ndarray:
        """Targets with label noise. A row's noise depends on its place in `rows`, and not on how many follow it."""
        y, noise, classes = self._clean(rows), self.sampling.label_noise, self.source.classes
        if not noise:
            return y
        rng = self._rng(*stream)
        if classes is None:
            return y + noise * self._clean(pool).std(axis=0) * rng.standard_normal(y.shape)
        # Evenly spaced along the random order, so that every subset has the stated share and not only on average.
        redrawn = np.diff(np.floor(noise * np.arange(len(y) + 1) + rng.random())) > 0
        return np.where(redrawn, (rng.random(len(y)) * len(classes)).astype(np.int64), y)

    def _category_slots(self) -> dict[str, int] | None:
        """A block's width is the count of categories in rows that can be trained on, so all splits are equally wide."""
        if not self.sampling.encode:
            return None
        rows = self._folds[0][0] if self.scheme == "held-out" else np.arange(self.total)
        return {
            column.name: min(MAX_CATEGORIES, len(distinct_categories(self.source.features[column.name].iloc[rows])[1]))
            for column in self.source.columns or ()
            if column.kind == "category"
        }

    def _describe(self) -> list[str]:
        source, (rows, test) = self.source, self._folds[0]
        if test is None:
            unused = ", or on the unused rows where those are half or more" * (source.groups is None)
            notes = [f"Test loss is by exact leave-one-{'row' if source.groups is None else 'group'}-out{unused}."]
        elif self.scheme == "held-out":
            validation = "none" if self._validation is None else f"{len(self._validation):,}"
            notes = [
                f"Rows: {len(test):,} for testing, {validation} for validation, {len(rows):,} that can be trained on."
            ]
        else:
            how = "cross-validated" if source.times is None else "cross-validated forward in time"
            notes = [
                f"The {self.total:,} rows are {how} in {counted(len(self._folds), 'fold')}: each seed tests on the "
                f"next fold, and has {self.available:,} other rows to train on."
            ]
        if source.groups is not None and not source.test_given:
            notes.append(f"Each of the {len(np.unique(source.groups)):,} groups stays on one side of every split.")
        if source.times is not None and not source.test_given:
            notes.append("Held-out rows are later than all the rows that their model trains on.")
        if noise := self.sampling.label_noise:
            what = f"{100 * noise:g}% of the training and validation labels are redrawn at random"
            if source.classes is None:
                what = f"Training and validation targets get Gaussian noise of {noise:g} times their deviation"
            notes.append(f"{what}. Test rows are left clean.")
        if not self.sampling.encode:
            included = "" if source.columns is None else ", identifiers and free text included"
            notes.append(f"The estimator prepares its own rows, so it gets every column as it is{included}.")
        return notes


def _check(source: Source, sampling: Sampling) -> None:
    if source.classes is not None and sampling.label_noise > 1:
        raise InputError(f"label_noise is {sampling.label_noise:g}, but is a share of the labels: 0.2 means 20%.")
    if source.fixed_test is None and source.own_rows < _FEWEST_ROWS:
        raise InputError(f"There are only {counted(source.own_rows, 'row')}, and at least {_FEWEST_ROWS} are needed.")
    if source.columns == () and (sampling.encode or not source.features.shape[1]):
        reasons = " ".join(note for note in source.notes if note.startswith(("Left out as", "Dropped")))
        raise InputError(f"No column is left to use as a feature. {reasons}".strip())
