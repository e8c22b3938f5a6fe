"""The errors that a user can act on. The command prints them as one line and exits with 2."""

import importlib
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Bad data or options. The message gives the value, the reason and the remedy."""


class TooLargeError(InputError, MemoryError):
    """A request past a limit on size, refused before anything is allocated."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


class StorageError(InputError, OSError):
    """A run folder cannot be read or written."""


def one_line(error: BaseException) -> str:
    """Another library's message, fit to stand inside one of ours."""
    return " ".join(str(error).split())


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which is not installed. "
            f'Install the extra from the doubledescent checkout: pip install ".[{extra}]"'
        ) from error


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return the value if it is one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}, but must be one of: {', '.join(choices)}.")
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return the value as an int if it is a whole number of at least `least`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not (isinstance(value, Integral) or float(value).is_integer())
        or float(value) < least
    ):
        raise InputError(f"{name} is {value}, but must be a whole number of at least {least}.")
    return int(float(value)) if not isinstance(value, Integral) else int(value)


def check_number(name: str, value: Any, *, positive: bool = False, below: float = float("inf")) -> float:
    """Return the value as a float if it lies in [0, below), or in (0, below) when it must be positive."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 <= float(value) < below
        or (positive and not value)
    ):
        lower = "above 0" if positive else "at least 0"
        upper = "finite" if below == float("inf") else f"below {below:g}"
        raise InputError(f"{name} is {value}, but must be a number that is {lower} and {upper}.")
    return float(value)
