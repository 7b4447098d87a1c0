// Run by Node when a page is published: tries the lesson, and writes what `preview.py` reads.

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import process from "node:process";
import { pathToFileURL } from "node:url";

import { startPython } from "./python.mjs";

const TRIAL = `
import sys, zipfile
sys.dont_write_bytecode = False
from nnspec.support.startup import cached_dataclass_code

with cached_dataclass_code():
    from nnspec.playground.publishing import trial

    found = trial.try_lesson()
with zipfile.ZipFile("/compiled.zip", "w") as archive:
    for name, content in trial.compile_imported_modules().items():
        archive.writestr(name, content)
found
`;

process.on("uncaughtException", (fault) => {
  console.error(fault.message); // Node itself would quote a megabyte of Pyodide
  process.exit(1);
});

const indexURL = process.argv[2];
const { loadPyodide } = await import(pathToFileURL(resolve(indexURL, "pyodide.mjs")));
const [tar, lesson] = ["python.tar", "lesson.zip"].map((name) => new Uint8Array(readFileSync(name)));
writeFileSync("empty.zip", ""); // the standard library is in the tar archive
const pyodide = await startPython(loadPyodide, { indexURL, stdLibURL: resolve("empty.zip") }, [tar], lesson);
writeFileSync("trial.json", pyodide.runPython(TRIAL));
writeFileSync("compiled.zip", pyodide.FS.readFile("/compiled.zip"));
process.exit(0);
