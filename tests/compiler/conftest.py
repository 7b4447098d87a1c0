from pathlib import Path

import pytest

from nnspec.compiler import compile_spec
from nnspec.registry import load_registry


@pytest.fixture(scope="session")
def registry():
    return load_registry()


@pytest.fixture(scope="session")
def data_folder():
    """`fruit.csv` has 60 generated rows of length, width, colour, grade, ripe, price, species."""
    return Path(__file__).parent / "data"


@pytest.fixture
def compiled(registry, data_folder):
    """Compiles a spec, which reads the fruit unless it has a `data` of its own."""

    def compiled(text, folder=data_folder, **options):
        whole = text if text.startswith("data") else f'data "fruit.csv"\n{text}'
        return compile_spec(whole, "spec.nn", folder, registry, **options)

    return compiled


@pytest.fixture
def plan_of(compiled):
    return lambda text, **options: compiled(text, **options).plan
