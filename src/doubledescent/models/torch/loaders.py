"""Read a Dataset or a DataLoader once, in the data set's own order."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from doubledescent.data.arrays import as_array, seeded_global_generators
from doubledescent.errors import InputError
from doubledescent.models.torch.precision import leaves, map_leaves
from doubledescent.models.torch.seeding import TORCH_LOCK
from doubledescent.resources import free_memory, require_memory

TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_WHOLE = (torch_data.SequentialSampler, torch_data.RandomSampler, torch_data.WeightedRandomSampler)


def read_batches(data: Any) -> tuple[list[Any], np.ndarray, np.ndarray | None]:
    """The inputs in batches, all the targets, and each row's position in the data set if it has positions.

    Shuffling and `drop_last` are ignored, and random transforms are drawn once.
    """
    inputs, targets, size, free = [], [], 0, free_memory()
    with TORCH_LOCK, seeded_global_generators():
        batches, index = _in_order(data)
        for batch in batches:
            X, y = split_batch(batch)
            inputs.append(map_leaves(lambda leaf: leaf.cpu().clone() if torch.is_tensor(leaf) else leaf, X))
            targets.append(np.array(as_array(y, "y"), ndmin=1))
            size += sum(getattr(leaf, "nbytes", 0) for leaf in leaves(X))
            expected = size * len(index) / len(targets[0]) if index is not None and len(inputs) == 1 else size
            require_memory(2 * expected, "Holding the inputs", "Pass a torch.utils.data.Subset of the rows.", free)
    if not inputs:
        raise InputError("There are no rows in the data.")
    if len({each.shape[1:] for each in targets}) > 1:
        raise InputError("The targets change shape between batches. Pad them to one length.")
    return inputs, np.concatenate(targets), index


def split_batch(batch: Any) -> tuple[Any, Any]:
    """(inputs, targets) from a tuple that ends in the targets, or from a dict that names them."""
    if isinstance(batch, Mapping) and (key := next((key for key in TARGET_KEYS if key in batch), None)):
        return {name: value for name, value in batch.items() if name != key}, batch[key]
    if isinstance(batch, tuple | list) and len(batch) > 1:
        return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]
    raise InputError(
        f"A batch of type {type(batch).__name__} has no targets. "
        f"It must be (inputs, targets), or a dict with one of the keys {', '.join(TARGET_KEYS)}."
    )


def _in_order(data: Any) -> tuple[Iterable[Any], np.ndarray | None]:
    if isinstance(data, list) and data and all(map(_is_batch, data)):
        return data, None
    # A generator of its own, since a loader draws a seed from it each time it starts.
    options: dict[str, Any] = {"generator": torch.Generator()}
    loader = data if isinstance(data, torch_data.DataLoader) else torch_data.DataLoader(data, 256, **options)
    if isinstance(loader.dataset, torch_data.IterableDataset) or loader.batch_sampler is None:
        index, size = None, loader.batch_size
        if loader.batch_sampler is None and isinstance(loader.sampler, torch_data.BatchSampler):
            return [loader.collate_fn(loader.dataset[(index := _positions(loader.sampler, loader)).tolist()])], index
    else:
        index, size = _positions(loader.batch_sampler, loader), loader.batch_size or 256
    sampler = None if index is None else index.tolist()
    return torch_data.DataLoader(loader.dataset, size, sampler=sampler, collate_fn=loader.collate_fn, **options), index


def _positions(batch_sampler: Any, loader: Any) -> np.ndarray:
    """The rows that a loader draws from."""
    sampler = getattr(batch_sampler, "sampler", None)
    if isinstance(sampler, _WHOLE):
        return np.arange(len(getattr(sampler, "data_source", loader.dataset)))
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return np.sort(as_array(sampler.indices, "the sampler's indices"))
    drawn = [row for batch in batch_sampler for row in batch] if sampler is None else list(sampler)
    return np.sort(np.array(drawn, dtype=np.int64))


def _is_batch(item: Any) -> bool:
    """Whether a list's item is several rows with their targets, and not one sample."""
    shapes = [getattr(part, "shape", ()) for part in item] if isinstance(item, tuple | list) else []
    return len(shapes) == 2 and len(shapes[0]) > 1 and shapes[0][:1] == shapes[1][:1]
