import subprocess
import sys

import pytest

LIMITED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv.pop(1)) << 20,) * 2)
from nnspec.__main__ import start
start()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on addresses")
@pytest.mark.parametrize("megabytes", [250, 350, 600, 1500])
def test_a_limit_on_memory_gives_a_result_or_the_memory_error(megabytes, write, request):
    write("rows.csv", "x,y\n" + "".join(f"{n / 7},{n % 91 / 3}\n" for n in range(100_000)))
    spec = write(
        "s.nn", 'data "rows.csv"\npredict y\nnetwork { hidden 2 tanh }\nstop when epoch > 0'
    )
    command = [sys.executable, "-c", LIMITED, str(megabytes), "run", spec]
    done = subprocess.run(command, capture_output=True, text=True, cwd=request.config.rootpath)
    assert done.returncode == 0 or (done.returncode, done.stderr[:13]) == (2, "error[memory]")
