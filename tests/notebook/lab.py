"""A real JupyterLab on the loopback address, and a notebook in it as a user works it."""

import json
import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import nbformat

PATIENCE = 120_000  # milliseconds, on a machine that is busy with other tests
SPARED = [  # parts of JupyterLab that would ask other hosts, or only cost time
    "@jupyterlab/apputils-extension:announcements",
    "@jupyterlab/apputils-extension:splash",
    "@jupyterlab/debugger-extension",
    "@jupyterlab/extensionmanager-extension",
]


@contextmanager
def serving(folder, cells):
    """Starts JupyterLab with a notebook of these cells, and yields that notebook's address."""
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python"}
    nbformat.write(notebook, folder / "class.ipynb")
    private, token = folder / ".jupyter", secrets.token_hex(16)
    (private / "labconfig").mkdir(parents=True, exist_ok=True)
    disabled = {"disabledExtensions": dict.fromkeys(SPARED, True), "buildCheck": False}
    (private / "labconfig" / "page_config.json").write_text(json.dumps(disabled))
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command += ["--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    environment = os.environ | dict.fromkeys(homes, str(private)) | {"JUPYTER_TOKEN": token}
    log = folder / ".log"
    with (
        log.open("w") as sink,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=sink, stderr=sink) as server,
    ):
        try:
            while "is running at" not in log.read_text():
                with suppress(subprocess.TimeoutExpired):
                    raise AssertionError(server.wait(0.1), log.read_text())
            yield f"http://127.0.0.1:{port}/lab/tree/class.ipynb?token={token}"
        finally:
            server.terminate()


class Notebook:
    """The notebook that a page of the browser has open."""

    def __init__(self, page, address):
        self.page = page
        page.set_default_timeout(PATIENCE)
        page.goto(address)
        self.await_kernel()

    def await_kernel(self):
        context = "window.jupyterapp?.shell.currentWidget?.sessionContext"
        self.page.wait_for_function(f"{context}?.session?.kernel?.status === 'idle'", polling=100)

    def command(self, name, cell=None, waits=True, **arguments):
        """Carries out one of JupyterLab's own commands, on a cell if one is given."""
        script = """async ([name, cell, waits, given]) => {
            if (cell !== null) jupyterapp.shell.currentWidget.content.activeCellIndex = cell;
            const done = jupyterapp.commands.execute(name, given);
            if (waits) await done;
        }"""
        self.page.evaluate(script, [name, cell, waits, arguments])

    def run(self, cell):
        self.command("notebook:run-cell", cell)
        return self.output(cell)

    def output(self, cell):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(cell).locator(".jp-OutputArea")
