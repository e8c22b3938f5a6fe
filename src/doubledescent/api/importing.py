"""Finds the object that "package.module:name" names."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from doubledescent.errors import InputError


def import_object(reference: str) -> Any:
    """The module is also looked for in the current folder, as `python -m` would.

    >>> import_object("math:sqrt")(4)
    2.0
    """
    module, _, name = reference.rpartition(":")
    if not module or not name:
        raise InputError(f"{reference!r} is not of the form package.module:function.")
    folder = Path.cwd()
    if module.lower().endswith(".py"):
        folder, module = Path(module).absolute().parent, Path(module).stem
    sys.path.insert(0, str(folder))
    try:
        importlib.invalidate_caches()
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except Exception as error:
        raise InputError(f"Cannot load {reference}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(folder))
