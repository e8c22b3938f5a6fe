"""A family of small convolutional networks for signals and images."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from doubledescent.errors import InputError, check_count
from doubledescent.models.family import Cell, Shape
from doubledescent.models.torch.family import TorchFamily

if TYPE_CHECKING:
    from doubledescent.models.torch.building import Builder

_MOST_CHANNELS = 4  # an axis no longer than this is taken for channels


class CNN(TorchFamily):
    """`depth` convolutions of stride 2, each with `width` channels and a ReLU, and then a linear layer.

    Rows may be (length,), (channels, length), (height, width) or (channels, height, width), with the channels first
    or last. Of two axes, one of at most 4 entries is the channels; of three, the shorter of the outer two.

    input_shape: read each row as this (channels, length) or (channels, height, width) instead. (1, 8, 8) makes
        images of the flat rows of digits.
    """

    built_in = True
    stacks = False  # it would gain little on five seeds, and lose much on fewer

    def __init__(
        self, depth: int = 3, kernel_size: int = 3, input_shape: Sequence[int] | None = None, device: str | None = None
    ) -> None:
        self.depth, self.kernel_size = check_count("depth", depth), check_count("kernel_size", kernel_size)
        if input_shape is not None and not (isinstance(input_shape, Sequence) and len(input_shape) in (2, 3)):
            raise InputError(
                f"input_shape is {input_shape}, but must be (channels, length) or (channels, height, width)."
            )
        self.input_shape = None if input_shape is None else [check_count("input_shape", each) for each in input_shape]
        self._place(device)

    def __repr__(self) -> str:
        return f"CNN(depth={self.depth}, kernel_size={self.kernel_size}, input_shape={self.input_shape})"

    def describe(self) -> dict[str, Any]:
        return {"name": "cnn", "depth": self.depth, "kernel_size": self.kernel_size, "input_shape": self.input_shape}

    @property
    def builder(self) -> "Builder":
        return partial(_build, self.depth, self.kernel_size, self.input_shape)


def read_layout(row: tuple[int, ...], given: Sequence[int] | None = None) -> tuple[tuple[int, ...], bool]:
    """A row's shape with its channels first, and whether they are stored last.

    >>> read_layout((40,)), read_layout((28, 28)), read_layout((32, 32, 3))
    (((1, 40), False), ((1, 28, 28), False), ((3, 32, 32), True))
    """
    if given is not None:
        if prod(given) != prod(row):
            raise InputError(
                f"input_shape {tuple(given)} has {prod(given)} entries, but a row has {prod(row)}. Make them agree."
            )
        return tuple(given), False
    if len(row) > 3:
        raise InputError(
            f"Rows have shape {row}, but the CNN takes signals or images. Give input_shape, or your own model."
        )
    if len(row) == 1 or (len(row) == 2 and min(row) > _MOST_CHANNELS):
        return (1, *row), False
    return ((row[-1], *row[:-1]), True) if row[-1] < row[0] else (row, False)


def _build(depth: int, kernel_size: int, input_shape: Sequence[int] | None, cell: Cell, shape: Shape) -> Any:
    from torch import nn

    from doubledescent.models.torch.layers import ChannelsFirst, SignalConvolution

    (channels, *sides), stored_last = read_layout(shape.inputs, input_shape)
    width, padding = cell.width, kernel_size // 2
    layers: list[Any] = [ChannelsFirst((channels, *sides), stored_last)]
    for units in width if isinstance(width, tuple) else (check_count("width", width),) * depth:
        if len(sides) == 1:
            layers += [SignalConvolution(channels, units, kernel_size, sides[0]), nn.ReLU()]
        else:
            layers += [nn.Conv2d(channels, units, kernel_size, stride=2, padding=padding), nn.ReLU()]
        channels, sides = units, [(side + 2 * padding - kernel_size) // 2 + 1 for side in sides]
    for layer in layers[1::2]:
        # Under torch's own initialisation the biases drown the signal, and narrow nets start dead.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * prod(sides), shape.outputs))
