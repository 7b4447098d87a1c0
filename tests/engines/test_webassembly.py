"""The native engine under Pyodide, where its kernels are WebAssembly."""

from tests.engines.webassembly_checks import CHECKS
from tests.pyodide import run_in_pyodide


def test_webassembly_kernels_agree_with_numpy(tmp_path):
    """All the checks are one test, so that Pyodide starts only once."""
    script = "from tests.engines.webassembly_checks import run_checks; run_checks()"
    printed = run_in_pyodide(script, tmp_path)
    assert printed.splitlines() == ["passed"] * len(CHECKS), printed
