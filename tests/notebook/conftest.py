"""IPython in this process."""

import builtins
import sys

import pytest


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A new shell in the test's folder. It has no kernel, as on a terminal."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    for name in ("display", "__IPYTHON__"):  # which a shell would leave behind
        monkeypatch.setattr(builtins, name, None, raising=False)
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config)
    shell.run = lambda cell: shell.run_cell(cell, store_history=True)
    yield shell
    InteractiveShell.clear_instance()
