"""A library that crashes on a damaged file does not take the process with it."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
from scipy.io import savemat

from nnspec.plugins.readers.isolation import read_apart


def test_a_crash_is_an_error_of_the_file(refusal):
    fault = refusal(read_apart, partial(os._exit, 139), "a.sav", "SPSS's")
    assert "damaged, or is not SPSS's" in fault.message and fault.span.file == "a.sav"


def test_what_a_library_prints_is_not_the_answer():
    assert read_apart(partial(os.write, 1, b"noise"), "a.sav", "SPSS's") == 5


def test_a_script_with_no_main_guard_survives_an_unknown_type_of_array(tmp_path, write):
    savemat(path := tmp_path / "a.mat", {"x": np.eye(3)})
    content = bytearray(path.read_bytes())
    content[-80] = 0  # the tag before the nine doubles, which SciPy looks up unchecked
    path.write_bytes(content)
    script = "import nnspec\ntry: nnspec.compile('data \"a.mat\"; predict x1')\n"
    write("mine.py", script + "except nnspec.SpecError as fault: print(fault)")
    said = subprocess.check_output([sys.executable, "mine.py"], cwd=tmp_path, text=True)
    assert said.count("the file is damaged") == 1
