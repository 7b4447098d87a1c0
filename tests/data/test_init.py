from pathlib import Path

import pytest

import nnspec

MESSY = "id,name,lab,const,when,size,Class\n" + "".join(
    f"{n},person {n},{'<1' if n == 3 else n / 3},7,2024-01-{n + 1:02},{n % 7 / 2},{n % 3}\n"
    for n in range(24)
)


def test_the_starter_names_the_target_and_ignores_what_would_mislead(cli, write):
    write("messy.csv", MESSY)
    text = cli("init", "messy.csv").stdout
    assert Path("messy.nn").read_text() == text
    statements = [line for line in text.splitlines() if line and not line.startswith("#")]
    assert statements == [
        'data "messy.csv"',
        "predict Class as class",
        "ignore id, name, lab, const",
    ]
    assert "when  date, 2024-01-01 to 2024-01-24" in text
    assert "size  number, 0 to 3" in text
    cli("check", "messy.nn")


def test_it_replaces_nothing_without_force(cli, write):
    write("messy.csv", MESSY)
    write("messy.nn", "mine")
    assert "--force" in cli("init", "messy.csv", status=2).stderr
    cli("init", "messy.csv", "-o", "messy.csv", "--force", status=2)
    cli("init", "messy.csv", "-o", "-")
    assert (Path("messy.nn").read_text(), Path("messy.csv").read_text()) == ("mine", MESSY)
    assert (
        "predict size as number" in cli("init", "messy.csv", "--force", "--predict", "size").stdout
    )


def test_paths_start_from_the_spec_and_odd_names_stay_text(cli, write):
    write("data/a.csv", '"say ""hi""",all,y\n1.5,"two\nlines",a\n2,b,b\n3,b,a\n')
    write("specs/keep", "")
    cli("init", "data/a.csv", "-o", "specs/a.nn", "--predict", 'say "hi"')
    cli("check", "specs/a.nn")


FORMATS = Path(__file__).resolve().parents[3] / "shared" / "data" / "formats"
FILES = sorted(str(path.relative_to(FORMATS)) for path in FORMATS.rglob("*.*"))


@pytest.mark.parametrize("name", FILES or ["absent"])
def test_every_published_file_trains_from_its_starter(name, shared, cli):
    text = cli("init", FORMATS / name, "-o", "-").stdout
    briefly = "network { hidden 2 tanh }\ntrain { batch full }\nstop when epoch >= 2"
    result = nnspec.compile(text + briefly).run(engine="numpy")
    assert (result.stopped.epoch, result.stopped.diverged) == (2, False)
    assert result.scores["train"]["rows"] == int(text.split()[1].replace(",", ""))
