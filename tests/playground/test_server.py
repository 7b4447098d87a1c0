"""The command, and whom its server lets in."""

import json
import os
import re
import signal
import socket
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


def ask(server, path="{secret}", method="GET", body=None, **headers):
    address = urlsplit(server.address)
    connection = HTTPConnection(address.hostname, address.port)
    headers = {k.replace("_", "-"): v.format(port=address.port) for k, v in headers.items()}
    connection.request(method, path.format(secret=address.path), body, headers)
    answer = connection.getresponse()
    answer.text = answer.read().decode()
    connection.close()
    return answer


def live(server, **options):
    return connect(server.address.replace("http", "ws", 1) + "live", proxy=None, **options)


def test_only_the_pages_own_requests_get_in(server):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{32}/", server.address)
    assert "default-src 'self'" in ask(server).headers["content-security-policy"]
    assert ask(server, Host="localhost:{port}", Origin="http://localhost:{port}").status == 200
    for path in ("/", "/main.js", "/wrong/", "/%C3%A9/", "/live"):
        assert ask(server, path).status == 403
    assert ask(server, Host="elsewhere.example:{port}").status == 403
    for origin in ("http://elsewhere.example", "http://127.0.0.1:1", "null"):
        assert ask(server, "{secret}drop?name=a.csv", "POST", "x", Origin=origin).status == 403
        with pytest.raises(InvalidStatus, match="403"):
            live(server, origin=origin)
    assert ask(server, "{secret}../server.py").status == 404


@pytest.mark.parametrize("host", ["127.0.0.1:9", "localhost:9000", "[::1]:9000", "localhost"])
def test_the_near_end_of_a_tunnel_is_the_pages_own(server, host):
    assert ask(server, Host=host, Origin=f"http://{host}").status == 200
    assert ask(server, Host=host.replace(":9", ".example:9") + "x").status == 403


def test_the_browser_is_given_no_secret_and_other_programs_settings_do_no_harm(
    browser, play, tmp_path, write, monkeypatch
):
    from tests.playground.using import expect, visit

    # It stands in for the browser's launcher, and for a registry that takes scripts for text.
    write(
        "site/sitecustomize.py",
        """
        import mimetypes, click
        mimetypes.add_type("text/plain", ".js")
        click.launch = lambda url: print(url, flush=True)
        """,
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with play(tmp_path, browses=True) as server, browser.new_context() as context:
        url = server.stdout.readline().strip()
        assert urlsplit(server.address).path.strip("/") not in url
        private = Path(url2pathname(urlsplit(url).path)).parent
        assert os.name == "nt" or private.stat().st_mode & 0o077 == 0
        cookie = {"value": "x" * 4000, "domain": "127.0.0.1", "path": "/"}
        context.add_cookies([{"name": f"other{n}", **cookie} for n in range(40)])
        expect(visit(context, url).locator("#epoch")).to_have_text("0")
    assert not private.exists()


def test_a_dropped_file_is_no_code_and_no_path_and_has_a_limit(server):
    assert "loads no code" in ask(server, "{secret}drop?name=a.PY", "POST", "x").text
    assert json.loads(ask(server, "{secret}drop?name=../a.csv", "POST", "x").text) == {
        "name": "_._a.csv"
    }
    assert (
        "500 MB" in ask(server, "{secret}drop?name=a.csv", "POST", Content_Length="600000000").text
    )


def test_the_command_runs_no_file_of_its_folder_and_rescues_an_unsaved_spec(play, tmp_path, write):
    write("signal.py", "open('ran', 'w')")
    write("mine.nn", b"\xef\xbb\xbfdata moons\r\n")
    with play(tmp_path, "mine.nn") as server, live(server) as page:

        def next_of(kind):
            return next(x["content"] for x in map(json.loads, page) if x["kind"] == kind)

        assert next_of("document")["text"] == "data moons\n"
        assert "predict" in next_of("check")["diagnostics"][0]["message"]
        for nonsense in ("{", "[]", '{"do": "open"}', '{"do": "type", "text": 1}'):
            page.send(nonsense)
        page.send(json.dumps({"do": "type", "text": "# Precious.", "stroke": 1}))
        assert next_of("document")["text"] == "# Precious."
        server.send_signal(signal.SIGINT)
        _, said = server.communicate()
    assert (server.returncode, (tmp_path / "ran").exists()) == (0, False)
    assert Path(said.split(" it is in ")[1].strip()).read_text() == "# Precious."


def test_a_missing_spec_and_a_port_in_use_are_clear_errors(cli):
    assert "the nearest name is `xor.nn`" in cli("play", "xro.nn", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("play", "--port", taken.getsockname()[1], status=2).stderr
