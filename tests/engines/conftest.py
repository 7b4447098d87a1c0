"""Trains on an engine directly, so that tests can compare weights and ledgers."""

import pytest

from tests.engines.cases import finish_loop, make_table, start_loop


@pytest.fixture
def table():
    return make_table


@pytest.fixture
def start(compile_text):
    def start(text, data, engine="native", threads=1, restarts=(0,), watch=False, **options):
        compiled = compile_text(text, data=data, **options).compiled
        return start_loop(compiled, engine, threads, restarts, watch)

    return start


@pytest.fixture
def finish(start):
    return lambda *arguments, **options: finish_loop(start(*arguments, **options))
