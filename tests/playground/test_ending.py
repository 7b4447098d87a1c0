"""However the command is ended, it rescues the spec and prints nothing else."""

import json
import signal
import time
from pathlib import Path

import pytest

from tests.playground.test_server import live


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM"])
def test_repeated_signals_end_it_quietly(play, tmp_path, name):
    with play(tmp_path) as server, live(server) as page:
        page.send(json.dumps({"do": "type", "text": "# Precious.", "stroke": 1}))
        next(message for message in page if "Precious" in message)
        while server.poll() is None:
            server.send_signal(getattr(signal, name))
            time.sleep(0.005)
        _, rescue = server.communicate()[1].splitlines()
    assert Path(rescue.split(" it is in ")[1]).read_text() == "# Precious."
