import runpy
import tomllib

import pytest

from nnspec.registry import KINDS


def test_the_list_has_every_kind_with_its_schema(cli, cli_json):
    listed = cli_json("plugins")
    assert {each["kind"] for each in listed} == set(KINDS)
    [adam] = [each for each in listed if each["name"] == "adam"]
    assert adam["schema"]["properties"]["rate"]["default"] == 0.001
    assert "momentum(rate = 0.1, momentum = 0.9)" in cli("plugins").stdout


def test_a_name_or_a_kind_is_described(cli, cli_json):
    assert "at least 0 and below 1" in cli("plugins", "list", "Momentum").stdout
    assert [each["name"] for each in cli_json("plugins", "list", "pace")] == ["fan_in"]
    assert "the nearest name is `rprop`" in cli("plugins", "list", "rprob", status=2).stderr


@pytest.mark.parametrize("kind", ["activation", "layer", "loss", "optimiser", "stopping_rule"])
def test_a_new_package_passes_its_own_test(cli, cli_json, tmp_path, kind):
    cli("plugins", "new", "My-Idea", "--kind", kind)
    folder = tmp_path / "My-Idea"
    runpy.run_path(str(folder / "test_my_idea.py"))["test_my_idea"]()
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    [module] = project["entry-points"]["nnspec"].values()
    [listed] = cli_json("plugins", "--plugin", folder / f"{module}.py", "list", "my_idea")
    assert listed["kind"] == kind


@pytest.mark.parametrize("name", ["relu", "2fast", "class", "a b", "np"])
def test_an_unusable_name_writes_nothing(cli, tmp_path, name):
    assert "plugin-name" in cli("plugins", "new", name, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_new_package_overwrites_nothing(cli, write):
    path = write("idea/pyproject.toml", "mine")
    assert "is not empty" in cli("plugins", "new", "idea", status=2).stderr
    assert path.read_text() == "mine"
