"""Runs specs as tests: `pytest --nnspec`, or `pytest answer.nn`."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from nnspec.diagnostics import SpecError


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("nnspec")
    group.addoption("--nnspec", action="store_true", help="Run each *.nn file as a test.")
    group.addoption(
        "--nnspec-plugin",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="Load a Python file of nnspec plugins. May be repeated.",
    )
    group.addoption(
        "--nnspec-data-dir",
        type=Path,
        metavar="FOLDER",
        help="Look for the specs' files here, not beside each spec.",
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    if file_path.suffix.lower() != ".nn":
        return None
    if parent.config.getoption("nnspec") or parent.session.isinitpath(file_path):
        return SpecFile.from_parent(parent, path=file_path)
    return None


class SpecFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield SpecItem.from_parent(self, name="expect")


class SpecItem(pytest.Item):
    def runtest(self) -> None:
        if failures := self._failures():
            pytest.fail("\n".join(failures), pytrace=False)

    def _failures(self) -> list[str]:
        from nnspec.api import compile_file  # pytest loads this module for every project

        options = self.config.option
        try:
            result = compile_file(
                self.path, plugins=options.nnspec_plugin, data_dir=options.nnspec_data_dir
            ).run()
        except SpecError as fault:
            return [str(fault)]
        if result.interrupted:
            raise KeyboardInterrupt
        if result.model is None:
            return [f"training diverged at epoch {result.stopped.epoch}"]
        return [
            f"expected {each.text}, but "
            + ", ".join(f"{name} is {value:.6g}" for name, value in each.found.items())
            for each in result.expectations
            if not each.passed
        ]

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.path.name
