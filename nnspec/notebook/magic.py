"""`%load_ext nnspec`, and the cell magic `%%nnspec`."""

import argparse
import keyword
import shlex
import traceback
import warnings
from collections.abc import Mapping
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
        try:
            result = _train("\n" * place.line + cell, place, options, variables)
        except Interrupted as interruption:
            if options.name:
                variables[options.name] = interruption.result
            _show(interruption.result)
            raise
        if options.name:
            variables[options.name] = result
        _show(result)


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
    """Reads a variable's plugins, and refuses one that a cell has since defined again."""
    plugins = check_plugins(_read_variable(name, variables, place))
    objects = (source for source in plugins if not isinstance(source, Path))
    for definition in (x for source in objects for _, x in source.definitions):
        latest = variables.get(definition.__qualname__, definition)
        is_namesake = getattr(latest, "__qualname__", None) == definition.__qualname__
        if is_namesake and latest is not definition and definition.__module__ == "__main__":
            message = f"`{definition.__name__}` was defined again, but `{name}` has the earlier one"
            raise error("wrong-call", message, place, f"run the cell that makes `{name}` again")
    return plugins


class _OptionParser(argparse.ArgumentParser):
    """Reads the magic's first line, and reports a fault in it as the compiler would."""

    def __init__(self, place: Span) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self._place = place
        self.add_argument("name", nargs="?")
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
        return options

    def error(self, message: str) -> NoReturn:
        raise error("wrong-call", message, self._place, f"write `{USAGE}`")
