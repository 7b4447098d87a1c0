"""`%load_ext nnspec`, and the cell magic `%%nnspec`."""

import argparse
import inspect
import keyword
import shlex
import sys
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from nnspec import api
from nnspec.diagnostics import (
    Span,
    SpecWarning,
    error,
    format_for_ipython,
    name_code_file,
    nearest,
)
from nnspec.registry import CheckedPlugins, check_plugins
from nnspec.registry.fingerprint import fingerprint
from nnspec.report.progress import is_in_notebook
from nnspec.training import Interrupted, Result

USAGE = "%%nnspec [NAME] [--data NAME] [--plugins NAME] [--seed N] [--engine numpy]"


def load_ipython_extension(shell: Any) -> None:
    """Adds the cell magic `%%nnspec` to IPython, which calls this for `%load_ext nnspec`."""
    magic = SpecMagic(shell)
    shell.events.register("pre_run_cell", magic.keep_typed_cell)
    shell.register_magic_function(magic.run_cell, "cell", "nnspec")


class SpecMagic:
    """Runs the cells of one shell that are specs."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._typed = shell, ""

    def keep_typed_cell(self, info: Any) -> None:
        """Keeps the cell as it was typed, since IPython drops any blank lines above a magic."""
        self._typed = info.raw_cell or ""

    def run_cell(self, line: str, cell: str) -> None:
        """Trains the spec in this cell, and shows its result with its pictures.

        %%nnspec [NAME] [--data NAME] [--plugins NAME] [--seed N] [--engine numpy]

        NAME            the variable that is given the result
        --data NAME     a variable with a frame, an array or a dict, in place of a `data` line
        --plugins NAME  a variable such as {"activations": [bent]}, or a list with files too
        --seed N        replaces the training seed
        --engine numpy  trains in NumPy, and not in machine code
        """
        blank = self._typed[: len(self._typed) - len(self._typed.lstrip())].count("\n")
        place = Span(_name_running_cell(), blank + 1, excerpt=f"%%nnspec {line}")
        options, variables = _OptionParser(place).parse(line), self._shell.user_ns
        if options.help:
            print(inspect.getdoc(self.run_cell))
            return
        try:
            result = _train("\n" * place.line + cell, place, options, variables)
        except Interrupted as interruption:
            if options.name:
                variables[options.name], interruption.holder = interruption.result, options.name
            with suppress(KeyboardInterrupt):
                _show(interruption.result)
            raise
        except KeyboardInterrupt:
            raise _CellInterrupted("The cell was interrupted before it had a result.") from None
        if options.name:
            variables[options.name] = result
        try:
            _show(result)
        except KeyboardInterrupt:
            kept = f", and `{options.name}` has the result" if options.name else ""
            raise _CellInterrupted(f"Drawing was interrupted. Training had ended{kept}.") from None


class _CellInterrupted(KeyboardInterrupt):
    """An interruption that IPython shows as one line."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def _train(
    text: str, place: Span, options: argparse.Namespace, variables: Mapping[str, Any]
) -> Result:
    data = None if options.data is None else _read_variable(options.data, variables, place)
    plugins = [x for name in options.plugins for x in _read_plugins(name, variables, place)]
    with warnings.catch_warnings(action="ignore", category=SpecWarning):  # the result shows them
        program = api.compile(text, data=data, plugins=plugins, seed=options.seed, name=place.file)
        if notes := [x for x in program.diagnostics if x.severity == "note"]:
            print(format_for_ipython(notes))
        return program.run(engine=options.engine, watch=True)


def _show(result: Result) -> None:
    """Shows a result with its pictures in a notebook, and as `nnspec run` does on a terminal."""
    from IPython.display import display
    from rich.console import Console

    from nnspec.report.terminal import show_result

    if is_in_notebook():
        display(result)  # type: ignore[no-untyped-call]
        return
    if faults := [x for x in result.diagnostics if x.severity != "note"]:
        print(format_for_ipython(faults))
    show_result(result, Console())


def _name_running_cell() -> str:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return next((name for file in files if (name := name_code_file(file)) != file), "<cell>")


def _read_variable(name: str, variables: Mapping[str, Any], place: Span) -> Any:
    if name not in variables:
        guess = nearest(name, (other for other in variables if not other.startswith("_")))
        advice = f"the nearest name is `{guess}`" if guess else "run the cell that defines it first"
        advice = advice if name.isidentifier() else "give a variable's name, and no other Python"
        raise error("wrong-call", f"there is no variable `{name}`", place, advice)
    return variables[name]


def _read_plugins(name: str, variables: Mapping[str, Any], place: Span) -> CheckedPlugins:
    """Reads a variable's plugins, and refuses one that has since been defined otherwise."""
    plugins = check_plugins(_read_variable(name, variables, place))
    objects = (source for source in plugins if not isinstance(source, Path))
    for kind, definition in (x for source in objects for x in source.definitions):
        latest = _find_latest_definition(definition, variables)
        if latest is definition:
            continue
        if fingerprint(((kind, latest),)) != fingerprint(((kind, definition),)):
            message = f"`{definition.__name__}` was defined again, but `{name}` has the earlier one"
            first = "" if definition.__module__ == "__main__" else "import it again, and "
            advice = f"{first}run the cell that makes `{name}` again"
            raise error("wrong-call", message, place, advice)
    return plugins


def _find_latest_definition(definition: Any, variables: Mapping[str, Any]) -> Any:
    """Finds what now has a function's or a class's name, in the notebook or in its module."""
    home, name = definition.__module__, definition.__qualname__
    names = variables if home == "__main__" else getattr(sys.modules.get(home), "__dict__", {})
    latest = names.get(name)
    return latest if getattr(latest, "__qualname__", None) == name else definition


class _OptionParser(argparse.ArgumentParser):
    """Reads the magic's first line, and reports a fault in it as the compiler would."""

    def __init__(self, place: Span) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self._place = place
        self.add_argument("name", nargs="?")
        self.add_argument("-h", "--help", action="store_true")
        self.add_argument("--data")
        self.add_argument("--plugins", action="append", default=[])
        self.add_argument("--seed", type=int)
        self.add_argument("--engine", choices=api.ENGINES, default="native")

    def parse(self, line: str) -> argparse.Namespace:
        try:
            words = shlex.split(line, comments=True)
        except ValueError as fault:
            self.error(str(fault).lower())
        options = self.parse_args(words)
        if options.name and (keyword.iskeyword(options.name) or not options.name.isidentifier()):
            self.error(f"`{options.name}` cannot be a variable's name")
        if options.name and options.name in (options.data, *options.plugins):
            message = f"the result would replace `{options.name}`, which this cell reads"
            raise error("wrong-call", message, self._place, "give the result another name")
        return options

    def error(self, message: str) -> NoReturn:
        raise error("wrong-call", message, self._place, f"write `{USAGE}`")
