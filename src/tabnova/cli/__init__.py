"""The command-line interface. Commands import heavy libraries only when they run, so that `--help` is fast."""

import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer

from tabnova import TableWarning
from tabnova.cli import bench
from tabnova.cli.display import print_diagnostic, print_line
from tabnova.cli.evaluate import evaluate
from tabnova.cli.explain import explain
from tabnova.cli.fit import fit
from tabnova.cli.inspect import inspect
from tabnova.cli.options import StrictCommand
from tabnova.cli.predict import predict
from tabnova.cli.pretrain import pretrain
from tabnova.cli.serve import serve
from tabnova.core.utils.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
# Typer names each command after its function, and uses the docstring as its help text.
for command in (fit, predict, evaluate, explain, inspect, serve, pretrain):
    app.command(cls=StrictCommand)(command)
app.add_typer(bench.app, name="bench")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_line(f"tabnova {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Classification and regression on tables with text columns."""


def _print_problem(severity: str, message: object) -> None:
    single_line = " ".join(str(message).splitlines())
    print_diagnostic(f"{severity}: {single_line}")


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    _print_problem("warning", message)


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit with its status.

    Each warning or error is printed to stderr as one line. If the environment variable `TABNOVA_DEBUG` is set,
    errors propagate with their traceback instead.

    Parameters
    ----------
    arguments : list of str, optional
        The command-line arguments, without the program name. Defaults to `sys.argv[1:]`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # predictions are UTF-8 in every locale
    with warnings.catch_warnings():
        warnings.simplefilter("default", TableWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="tabnova")
        except (ValueError, OSError, MemoryError) as error:
            if os.environ.get("TABNOVA_DEBUG"):
                raise
            _print_problem("error", _format_error(error))
            sys.exit(1)
