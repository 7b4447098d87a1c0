"""Fixtures for reading files and encoding their columns."""

import sys

import pytest

from nnspec.dataset import choose_reader_call, read
from nnspec.diagnostics import SpecError
from nnspec.plan import Call
from nnspec.registry import load_registry
from tests.data.outcomes import attempt, describe_table


@pytest.fixture(scope="session")
def registry():
    return load_registry()


@pytest.fixture
def call_for(registry, tmp_path):
    """Writes text or bytes exactly as given, and returns the call of the file's reader."""

    def call_for(content, name="data.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        call = choose_reader_call(name, registry, tmp_path)
        return Call(call.name, {**call.arguments, **options})

    return call_for


@pytest.fixture
def with_and_without_arrow():
    """Calls a function twice, the second time as if Arrow were not installed."""

    def with_and_without_arrow(function):
        with_arrow = attempt(function)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "pyarrow", None)
            return with_arrow, attempt(function)

    return with_and_without_arrow


@pytest.fixture
def load(call_for, registry, tmp_path, with_and_without_arrow):
    """Reads a file. Delimited text must also give the same table, or error, without Arrow."""

    def load(*file, **options):
        call = call_for(*file, **options)
        if call.name == "csv":
            fast, plain = with_and_without_arrow(
                lambda: describe_table(read(call, registry, tmp_path))
            )
            assert fast == plain
        return read(call, registry, tmp_path)

    return load


@pytest.fixture
def meaning():
    """A table as plain lists by column: numbers or labels, and None where one is missing."""

    def values(column):
        if column.kind == "number":
            return [None if value != value else value for value in column.numbers().tolist()]
        labels = column.labels()
        return [None if index < 0 else labels.names[index] for index in labels.indexes]

    return lambda table: {column.name: values(column) for column in table.columns}


@pytest.fixture
def refusal():
    """Calls a function that must refuse, and returns its first diagnostic."""

    def refusal(function, *arguments, **options):
        with pytest.raises(SpecError) as caught:
            function(*arguments, **options)
        return caught.value.diagnostics[0]

    return refusal


@pytest.fixture
def prepared(compile_text):
    """Compiles a spec for a dictionary of columns, all of whose rows train unless it says more."""

    def prepared(data, text="", predict="y"):
        network = "" if "network" in text else "network { hidden auto tanh }"
        spec = f"predict {predict}\n{text}\nstop when epoch >= 1; {network}"
        return compile_text(spec, data=data).compiled

    return prepared
