"""The `doubledescent` command."""

import atexit
import gc
import sys
from typing import Annotated, Any

import typer

import doubledescent
from doubledescent.cli.curve_command import curve
from doubledescent.cli.diagnose_command import diagnose
from doubledescent.cli.reproduce_command import reproduce
from doubledescent.cli.sweep_command import report, sweep
from doubledescent.errors import InputError

# Plain help, since Rich's takes longer to import than all the rest of --help.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (sweep, curve, diagnose, report, reproduce):
    app.command(short_help=command.__doc__)(command)  # whole, where Click would cut it short
_UsageError: Any = typer.BadParameter.__base__  # of every mistake in the options; Typer exports only this subclass


def _print_version(asked: bool) -> None:
    if asked:
        print(doubledescent.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find, explain and fix double descent."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input is one line on standard error and exit status 2."""
    if arguments is None:  # the process is ours
        arguments = sys.argv[1:]
        # Imports and figures make many objects and little garbage. Searching them takes a fifth of a short command.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a console that cannot show λ must not lose the verdict
    try:
        sys.exit(app(arguments or ["--help"], prog_name="doubledescent", obj=arguments, standalone_mode=False) or 0)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
    except _UsageError as error:
        print(f"Error: {error.format_message().rstrip('.')}. See --help.", file=sys.stderr)
    sys.exit(2)
