"""`doubledescent curve`."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import doubledescent as dd
from doubledescent.errors import InputError, StorageError, check_choice


def curve(
    log: Annotated[Path, Argument(help="A CSV or JSON Lines log, as Keras, Lightning or Weights & Biases write it.")],
    x: Annotated[str, Option("--x", help="The column of epochs or steps.")],
    y: Annotated[str, Option("--y", help="The column of the held-out loss or score.")],
    train: Annotated[str | None, Option(help="The same metric on training rows. By default, found by name.")] = None,
    run: Annotated[str | None, Option(help="A column that tells repeated runs apart. Also found by name.")] = None,
    where: Annotated[list[str] | None, Option(help="COLUMN=VALUE keeps only those rows. It can be repeated.")] = None,
    higher_is_better: Annotated[
        bool | None, Option("--higher-is-better/--lower-is-better", help="By default, told by the name of --y.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The figure, as .png, .pdf or .svg. By default LOG-curve.png, here.")
    ] = None,
    figure: Annotated[bool, Option(help="Whether to draw the figure.")] = True,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say whether a training log shows double descent, and draw it."""
    path = out or Path(f"{log.stem}-curve.png")
    check_choice("The suffix of --out", path.suffix.lower(), (".png", ".pdf", ".svg"))
    wanted = dict(_condition(text) for text in where or ())
    verdict = dd.curve(log, x, y, train=train, run=run, where=wanted, higher_is_better=higher_is_better)
    drawn = None
    if figure:
        from doubledescent.plots import style

        try:
            drawing, (ax,) = style.new_figure()
            verdict.plot(ax)
            style.save_as(style.laid_out(drawing), path)
            drawn = str(path)
        except StorageError:
            if out:
                raise
            print(f"Warning: {path} cannot be written here. Choose a place for the figure with --out.", file=sys.stderr)
    if as_json:
        print(json.dumps(verdict.to_json() | {"figure": drawn}))
    else:
        print(f"{verdict}\n\nFigure: {drawn}" if drawn else verdict)


def _condition(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--where is {text!r}, but must be COLUMN=VALUE.")
    return column, value
