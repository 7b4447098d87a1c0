def test_the_list_describes_each_example(cli, cli_json):
    listed = {each["name"]: each["summary"] for each in cli_json("examples")}
    assert listed["xor.nn"].startswith("XOR")
    assert all(listed.values())
    assert all(name in cli("examples").stdout for name in ("xor.nn", "iris.nn"))


def test_a_copy_brings_its_data_and_runs(cli, cli_json, tmp_path):
    cli("examples", "iris", "-o", "mine")
    assert sorted(path.name for path in (tmp_path / "mine").iterdir()) == ["iris.csv", "iris.nn"]
    assert cli_json("run", "mine/iris.nn")["passed"]


def test_an_edited_file_is_replaced_only_with_force(cli, write, tmp_path):
    data = write("iris.csv", "mine")
    assert "--force" in cli("examples", "iris.nn", status=2).stderr
    assert data.read_text() == "mine" and not (tmp_path / "iris.nn").exists()
    cli("examples", "iris.nn", "--force")
    assert "setosa" in data.read_text()


def test_all_copies_everything(cli_json, tmp_path):
    names = {each["name"] for each in cli_json("examples")}
    assert names < set(cli_json("examples", "--all")) == {path.name for path in tmp_path.iterdir()}


def test_a_misspelt_example(cli):
    assert "`iris.nn`" in cli("examples", "irs.nn", status=2).stderr
