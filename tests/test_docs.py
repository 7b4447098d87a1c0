"""Every spec, command and Python example in the manual runs, and every link leads somewhere.

A page's blocks run in order, in a folder that starts with two bundled tables. A block that
follows the words "as `NAME`:" is saved under that name.
"""

import gzip
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)(?:as\s`([\w.]+)`:\n\n)?^```(nn|sh|python)\n(.*?)^```")
SUFFIXES = {"nn": "nn", "sh": "sh", "python": "py"}
PUBLIC_TABLES = {  # each with its target's published name
    "housing.csv": ("tables/california.csv.gz", b"median_house_value"),
    "hmeq.csv": ("tables/hmeq.csv.gz", b"BAD"),
    "hour.csv": ("messy/hour.csv.gz", b"cnt"),
}

# A fold's held-out rows may lie outside its training range. As an error, that warning would fail
# their scoring, of which scikit-learn only warns.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*far outside its training range", "error:::sklearn.model_selection._validation"
)


def by_name(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@by_name([page for page in PAGES if BLOCK.search(page.read_text("utf-8"))])
def test_examples_run(page, cli, tmp_path, monkeypatch, request):
    for name, (file, target) in PUBLIC_TABLES.items() if page.name == "jobs.md" else ():
        text = gzip.decompress((request.getfixturevalue("shared") / "data" / file).read_bytes())
        (tmp_path / name).write_bytes(text.replace(b"target", target, 1))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    if "nnspec examples iris.nn" not in page.read_text("utf-8"):
        for table in ("iris.csv", "curve.csv"):
            shutil.copy(ROOT / "specs" / table, tmp_path)
    for number, (name, kind, text) in enumerate(BLOCK.findall(page.read_text("utf-8"))):
        path = tmp_path / (name or f"block{number}.{SUFFIXES[kind]}")
        path.write_text(text, "utf-8")
        if kind == "nn" and f"nnspec run {name} " not in page.read_text("utf-8"):
            cli("run", path)
        elif kind == "python":
            runpy.run_path(path)
            if "@hookimpl" in text:
                cli("plugins", "check", path)
        elif kind == "sh":
            for line in text.splitlines():
                program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
                assert program == "nnspec"
                cli(*arguments)


def test_the_grid_search_scores_every_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = BLOCK.findall((ROOT / "docs/models.md").read_text("utf-8"))
    [text] = [text for _, _, text in blocks if "GridSearchCV" in text]
    (tmp_path / "example.py").write_text(text, "utf-8")
    scores = runpy.run_path(tmp_path / "example.py")["search"].cv_results_["mean_test_score"]
    assert len(scores) == 2 and all(scores > 0.9)


@by_name(PAGES)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert heading in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_the_tour_names_every_folder_and_only_files_that_exist():
    named = re.findall(r"`([\w/]+(?:/|\.py))`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    homes = [ROOT, *(path.parent for path in (ROOT / "nnspec").rglob("__init__.py"))]
    assert [name for name in named if not any((home / name).exists() for home in homes)] == []
    assert {f"{path.parent.name}/" for path in ROOT.glob("nnspec/*/__init__.py")} <= set(named)


def test_ci_runs_the_test_command_of_the_readme():
    command = re.search(r"&& (pytest.*)", (ROOT / "README.md").read_text("utf-8"))[1]
    assert command in (ROOT / ".ci/run").read_text("utf-8").splitlines()
