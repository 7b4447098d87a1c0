"""Arrays, statistics packages' files, archives and folders; and formats that are only named."""

import bz2
import gzip
import io
import lzma
import pickle
import sqlite3
import struct
import sys
import tarfile
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io as scipy_io
from scipy import sparse

import nnspec
from nnspec.dataset import choose_reader_call, read
from nnspec.diagnostics import error
from nnspec.plugins.readers import arrays, statistics
from nnspec.registry import load_registry

pyreadstat = pytest.importorskip("pyreadstat")

X = np.array([[1.5, 2], [3, 4], [5, 6.25]])
Y = np.array([7, 8, 9])
TABLE = {"X1": [1.5, 3, 5], "X2": [2, 4, 6.25], "y": [7, 8, 9]}
CSV = "X1,X2,y\n1.5,2,7\n3,4,8\n5,6.25,9\n"
LINEAR = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 9"


@pytest.fixture(autouse=True)
def _without_child_processes(monkeypatch):
    """Saves a third of a second a file. What is read must still survive the journey back."""
    for module in (arrays, statistics):
        monkeypatch.setattr(
            module, "read_apart", lambda read, *_: pickle.loads(pickle.dumps(read()))
        )


def saved(save, *arguments, **options):
    save(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def mat(**variables):
    return saved(scipy_io.savemat, variables)


def npz(**arrays):
    return saved(np.savez_compressed, **arrays)


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def days(*texts):
    return [(pd.Timestamp(text) - pd.Timestamp(0)) / pd.Timedelta(days=1) for text in texts]


def parquet(columns):
    return pd.DataFrame(columns).to_parquet()


FILES = {
    "plain.mat": mat(X=X, y=Y),
    "old.mat": saved(scipy_io.savemat, {"X": X, "y": Y[:, None]}, format="4"),
    "sparse.mat": mat(X=sparse.csc_array(X), y=Y, rate=0.1, title="an experiment", none=[]),
    "struct.mat": mat(data={"X": X, "y": Y}),
    "vectors.mat": mat(**TABLE),
    "records.mat": mat(rows=pd.DataFrame(TABLE).to_records(index=False)),
    "no-ending": mat(X=X, y=Y),
    "plain.npz": npz(X=X.astype(">f2"), y=Y),
    "test.npz": npz(X_test=X, y_test=Y),
    "records.npy": saved(np.save, pd.DataFrame(TABLE).to_records(index=False)),
    "plain.mat.gz": gzip.compress(mat(X=X, y=Y)),
    "text.zip": zipped({"in/t.csv": CSV, "README.txt": "", "__MACOSX/._t.csv": "", "t.names": ""}),
    "gzipped.ZIP": zipped({"t.csv.gz": gzip.compress(CSV.encode())}),
    "parquet.zip": zipped({"t.parquet": parquet(TABLE)}),
    "arrays.zip": zipped({"t.npz": npz(X=X, y=Y)}),
    "workbook.zip": zipped({"t.xlsx": saved(pd.DataFrame(TABLE).to_excel, index=False)}),
    "text.mat": CSV,
    "text.dta": CSV,
    "text.db": CSV,
}


@pytest.mark.parametrize("name", FILES)
def test_each_way_of_saving_a_table_gives_it_back(load, meaning, name):
    assert meaning(load(FILES[name], name)) == TABLE


def test_a_lone_array_and_images_and_labels(load, meaning):
    assert meaning(load(saved(np.save, X), "a.npy")) == {
        "column1": [1.5, 3, 5],
        "column2": [2, 4, 6.25],
    }
    images = load(npz(arr_0=np.arange(8).reshape(2, 2, 2), arr_1=[b"a", b"b"]), "a.npz")
    assert images.names == ("arr_0_1", "arr_0_2", "arr_0_3", "arr_0_4", "arr_1")
    assert meaning(images)["arr_0_2"] == [1, 5] and meaning(images)["arr_1"] == ["a", "b"]
    cells = load(mat(X=X, a=np.array(["no", "", "yes"], object), b=["p", "qq", "p"]), "a.mat")
    assert meaning(cells)["a"] == ["no", None, "yes"] and meaning(cells)["b"] == ["p", "qq", "p"]


@pytest.mark.parametrize("names", ["X y Xtest ytest", "train_X train_y test_X test_y"])
def test_arrays_named_for_parts_are_stacked_and_never_side_by_side(load, meaning, names):
    table = load(mat(**dict(zip(names.split(), [X, Y, X, Y + 3], strict=True))), "a.mat")
    assert table.names == ("X1", "X2", "y") and meaning(table)["y"] == [7, 8, 9, 10, 11, 12]
    assert table.parts.tolist() == [0, 0, 0, 2, 2, 2]
    words = ("pretest", "posttest", "interval", "strain")
    assert load(npz(**dict.fromkeys(words, Y)), "a.npz").names == words


def test_a_column_for_each_example_is_stated_and_kept_by_the_model(write, run_text, refusal):
    inputs = np.random.default_rng(0).normal(size=(2, 12))
    write("a.mat", mat(P=inputs, t=inputs[0] - 2 * inputs[1]))
    line = 'data matlab("a.mat", transpose = true)'
    assert line in refusal(run_text, 'data "a.mat"; predict t').help
    model = run_text(f"{line}; predict t; inputs P1, P2; {LINEAR}", engine="numpy").model
    for new, expected in ([[1, 0], [3, 1]], [-5, -2]), ([[1], [3]], [-5]):
        answers = model.predict(write("new.mat", mat(P=new)))["predicted_t"]
        assert answers == pytest.approx(expected, abs=1e-3)


def test_advice_on_arrays_works(load, meaning, refusal, call_for, write, compile_text):
    for extra in (np.ones((5, 5)), Y * 1j, np.array([{}, {}, {}])):
        fault = refusal(load, npz(X=X, y=Y, extra=extra), "a.npz")
        assert 'variables = ["X", "y"]' in fault.help
        assert meaning(load(None, "a.npz", variables=["X", "y"])) == TABLE
    assert refusal(load, None, "a.npz", variables=["X", "z"]).code == "missing-variable"
    assert refusal(load, mat(X=X[:1]), "a.mat").code == "ambiguous-vector"
    assert len(load(None, "a.mat", transpose=False)) == 1
    assert len(load(None, "a.mat", transpose=True)) == 2
    assert load(mat(X=X, T=np.eye(3)), "a.mat").outputs == ("T1", "T2", "T3")


def test_a_matlab_table_is_named_and_can_be_left_out(load, meaning, refusal):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    names = b"".join(element(1, name) for name in (b"cars", b"MCOS", b"table"))
    opaque = element(14, element(6, struct.pack("<II", 17, 0)) + names + mat(id=1)[128:])
    fault = refusal(load, mat(X=X, y=Y) + opaque, "a.mat")
    assert "`cars` holds a table" in fault.message and "`writetable`" in fault.help
    assert meaning(load(None, "a.mat", variables=["X", "y"])) == TABLE


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize("protocol", range(6))
def test_no_pickle_is_ever_loaded(load, refusal, protocol):
    for name in ("a.pkl", "a.npy", "model.sav", "a.csv"):
        assert "pickle" in refusal(load, pickle.dumps(Trap(), protocol), name).message
    assert "pickle" in refusal(load, saved(np.save, np.array([Trap()])), "a.npy").message


def test_sizes_past_the_limits_are_refused_before_they_are_unpacked(load, refusal):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**4)}
    content = saved(np.lib.format.write_array_header_1_0, header)
    assert refusal(load, content, "a.npy").code == "too-many-cells"
    assert refusal(load, zipped({"x.npy": content}), "a.npz").code == "too-many-cells"
    assert refusal(load, mat(X=sparse.csc_array((10**6, 10**4))), "a.mat").code == "too-many-cells"
    wide = npz(X=np.zeros((2, 20_001), np.int8))
    assert refusal(load, wide, "a.npz", transpose=False).code == "too-many-columns"


def sqlite_bytes():
    with (database := sqlite3.connect(":memory:")):
        database.execute("create table t (x)")
    content = database.serialize()
    database.close()
    return content


def tar_bytes():
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))
    return stream.getvalue()


REFUSED = {
    "a.db": (sqlite_bytes(), "SQLite"),
    "sqlite.parquet": (sqlite_bytes(), "SQLite"),
    "a.h5": (b"\x89HDF\r\n\x1a\n\0\0", "HDF5"),
    "new.mat": (b"MATLAB 7.3 MAT-file, Platform: GLNXA64" + bytes(500), "'-v7'"),
    "a.RData": (gzip.compress(b"RDX3\nX\n\0\0\0\3"), "write.csv"),
    "a.rds": (gzip.compress(b"X\n\0\0\0\3"), "write.csv"),
    "a.pdf": (b"%PDF-1.4\n1 0 obj\n", "PDF"),
    "a.jpg": (b"\xff\xd8\xff\xe0\0\x10JFIF", "damaged"),
    "a.xls": (b"<html><table><tr><td>1</td></tr></table></html>", "web page"),
    "a.docx": (zipped({"word/document.xml": ""}), "document"),
    "a.feather": (saved(pd.DataFrame(TABLE).to_feather), "Feather"),
    "a.tgz": (tar_bytes(), "tar archive"),
    "a.7z": (b"7z\xbc\xaf\x27\x1c\0\4", "7z"),
    "a.csv.bz2": (bz2.compress(CSV.encode()), "bzip2"),
    "a.csv.xz": (lzma.compress(CSV.encode()), "xz"),
    "array.csv": (saved(np.save, X), "`numpy(...)`"),
    "two.zip": (zipped({"train.csv": CSV, "test.csv": CSV}), "`train.csv`, `test.csv`"),
    "empty.zip": (zipped({}), "nothing"),
    "cut.zip": (zipped({"t.csv": CSV})[:-9], "damaged"),
    "cut.npy": (saved(np.save, X)[:-9], "damaged"),
    "cut.mat": (mat(X=X)[:-9], "damaged"),
    "cut.sav": (b"$FL2@(#) SPSS DATA FILE" + bytes(99), "damaged"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_is_named(load, refusal, name):
    content, words = REFUSED[name]
    fault = refusal(load, content, name)
    assert words in f"{fault.message} {fault.help}" and "UTF-8" not in (fault.help or "")


@pytest.mark.parametrize("first", ["PAR1", "BMI", "ID3", "X", "CDF", "GIF", "RIFF", "<1"])
def test_a_heading_that_resembles_a_signature_is_a_heading(load, first):
    assert load(f"{first},y\n1,2\n3,4\n").names == (first, "y")


def test_a_missing_library_is_named_with_its_extra(load, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    assert refusal(load, FILES["plain.mat"], "a.mat").help == 'pip install "nnspec[formats]"'


SURVEY = pd.DataFrame(
    {
        "size": [3.0, 1, 2, 9],
        "age": [30.0, 41, 98, -1],
        "town": ["Ås", "x", "", "Ås"],
        "day": [date(2024, 2, 29), date(1950, 1, 2), None, date(1970, 1, 1)],
    }
)
LABELS = {"size": {1: "None", 2: "few", 3: "a lot", 9: "refused"}, "age": {98: "over 90"}}


@pytest.mark.parametrize("compress", [False, True])
def test_spss_is_read_as_declared(tmp_path, load, meaning, compress):
    gaps = {"size": [9], "age": [{"lo": -9, "hi": -1}], "town": ["x"]}
    options = {"variable_value_labels": LABELS, "missing_ranges": gaps, "compress": compress}
    pyreadstat.write_sav(SURVEY, tmp_path / "a.sav", **options)
    table = load(None, "a.sav")
    assert meaning(table) == {
        "size": ["a lot", "None", "few", None],
        "age": [30, 41, 98, None],
        "town": ["Ås", None, None, "Ås"],
        "day": [*days("2024-02-29", "1950-01-02"), None, 0],
    }
    assert table["size"].labels().names == ("None", "few", "a lot") and table["day"].style.is_date
    assert 'missing = ["over 90"]' in table.notes[0].help
    for gap in ("over 90", "98"):
        table = load(None, "a.sav", missing=[gap])
        assert meaning(table)["age"] == [30, 41, None, None] and not table.notes
    swapped = load(None, "a.sav", replace=[["None", "few"]])
    assert meaning(swapped)["size"] == ["a lot", "few", "few", None]


def test_labelled_values_mean_the_same_whichever_of_them_new_rows_have(tmp_path, run_text):
    labels = {"mood": {1: "low", 5: "high"}, "site": {1: "north", 2: "south"}}
    rows = pd.DataFrame({"mood": [1.0, 2, 3, 4, 5] * 2, "site": [1.0, 2] * 5})
    rows["y"] = rows.mood + 10 * rows.site
    new = pd.DataFrame({"mood": [5.0, 1, 1], "site": [2.0, 1, 7]})
    for name, frame in ("a.sav", rows), ("new.sav", new):
        pyreadstat.write_sav(frame, tmp_path / name, variable_value_labels=labels)
    spec = f'data "a.sav"; predict y as number; inputs mood, site; {LINEAR}'
    for condition in ("site != 2", 'site == "north"'):
        assert run_text(f"{spec}; where {condition}", engine="numpy").scores["train"]["rows"] == 5
    with pytest.warns(UserWarning, match="some values|`7`"):
        answers = run_text(spec, engine="numpy").model.predict(tmp_path / "new.sav")
    assert answers["predicted_y"][:2] == pytest.approx([25, 11], abs=1e-3)


@pytest.mark.parametrize("unit", ["tc", "td", "tw", "tm", "tq", "th"])
def test_stata_dates_are_those_that_pandas_reads(tmp_path, load, meaning, unit):
    moments = pd.to_datetime(["1955-12-31 23:59:58", "2021-08-17 06:30:00"])
    frame = pd.DataFrame({"at": moments, "x": np.float32([5.1, np.nan])})
    frame["grade"] = pd.Categorical(["b", "a"], ["b", "a"])
    frame.to_stata(tmp_path / "a.dta", convert_dates={"at": unit}, write_index=False)
    table = load(None, "a.dta")
    assert meaning(table)["at"] == pytest.approx(
        days(*pd.read_stata(tmp_path / "a.dta")["at"]), abs=1e-9
    )
    assert table["x"].texts() == ["5.1", ""] and table["grade"].labels().names == ("b", "a")


def test_sas_dates_and_times(tmp_path, load, meaning):
    frame = pd.DataFrame({"a": [366.0], "b": [31.0], "c": [129600.0], "d": [21600.0], "e": [4.0]})
    formats = {"a": "DDMMYYP10.", "b": "MONYY7.", "c": "DATETIME20.", "d": "TIME8.", "e": "BEST12."}
    pyreadstat.write_xport(frame, tmp_path / "a.xpt", variable_format=formats)
    values = [cell for [cell] in meaning(load(None, "a.xpt")).values()]
    assert values == [*days("1961-01-01", "1960-02-01", "1960-01-02 12:00"), 0.25, 4]


def test_sas_labels_come_from_a_catalogue(tmp_path, load, meaning):
    frame = pd.DataFrame({"a": [2.0, 1], "b": ["L", "R"]})
    pyreadstat.write_xport(
        frame, tmp_path / "a.xpt", variable_format={"a": "SIZE8.", "b": "$SIDE."}
    )
    catalogue = Path(__file__).with_name("labels.sas7bcat.gz")  # made with ReadStat's writer
    table = load(None, "a.xpt", formats=str(catalogue))
    assert meaning(table) == {"a": ["large", "small"], "b": ["left", "R"]}


@pytest.mark.parametrize("name", ["iris.sav", "iris.dta", "iris.sas7bdat"])
def test_the_packages_own_files(shared, registry, meaning, name):
    folder = shared / "data" / "statistics"
    *sizes, kinds = meaning(
        read(choose_reader_call(name, registry, folder), registry, folder)
    ).values()
    assert [sum(each) for each in sizes] == pytest.approx([876.5, 458.6, 563.7, 179.9])
    assert len(kinds) == 150 and kinds[0] == "setosa" and len({*kinds}) == 3


def test_a_parquet_folder_has_its_partitions_as_columns(write, load, meaning):
    write("d/year=2024/town=S%C3%A3o%20Paulo/part-10.parquet", parquet({"x": [3.5], "k": ["b"]}))
    write("d/year=2024/town=S%C3%A3o%20Paulo/part-2.parquet", parquet({"k": ["a"], "x": [2]}))
    write("d/year=2023/town=__HIVE_DEFAULT_PARTITION__/0_0", parquet({"x": [1], "k": [None]}))
    write("d/_SUCCESS", ""), write("d/.part-2.parquet.crc", "x"), write("d/notes.txt", "x")
    table = load(None, "d")
    assert meaning(table) == {
        "x": [1, 2, 3.5],
        "k": [None, "a", "b"],
        "year": [2023, 2024, 2024],
        "town": [None, "São Paulo", "São Paulo"],
    }
    assert ["notes.txt" in note.message for note in table.notes] == [True]


def test_a_folder_of_many_files_and_of_unlike_files(write, load, meaning, refusal):
    for number in range(140):
        write(f"d/{number}.parquet", parquet({"x": [number]}))
    table = load(None, "d")
    assert meaning(table)["x"] == [*range(140)]
    assert table.places.span(139).file.endswith("139.parquet")
    write("d/other.parquet", parquet({"x": [1], "z": [1]})), write("e/rows.csv", CSV)
    assert "`z`" in refusal(load, None, "d").message
    assert "`rows.csv`" in refusal(load, None, "e").help


def test_each_file_of_a_folder_is_one_that_the_spec_may_read(write, tmp_path, refusal):
    def locate(folder, name):
        if "private" in name:
            raise error("outside-folder", "not allowed")
        return folder / name

    write("d/private.parquet", parquet(TABLE))
    registry = load_registry((), locate)
    call = choose_reader_call("d", registry, tmp_path)
    assert refusal(read, call, registry, tmp_path).code == "outside-folder"


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.sav", "a.dta", "a.xpt", "a.csv.zip", "a"])
def test_every_command_takes_each_format(cli, cli_json, write, tmp_path, name):
    a, b = np.random.default_rng(1).normal(size=(2, 30))
    frame, path = pd.DataFrame({"a": a, "b": b, "y": a + np.tanh(b)}), tmp_path / name
    {
        ".mat": lambda: write(name, mat(**frame.to_dict("list"))),
        ".npz": lambda: write(name, npz(**frame)),
        ".sav": lambda: pyreadstat.write_sav(frame, path),
        ".dta": lambda: pyreadstat.write_dta(frame, path),
        ".xpt": lambda: pyreadstat.write_xport(frame, path),
        ".zip": lambda: frame.to_csv(path, index=False),
        "": lambda: [write(f"a/{at}.parquet", parquet(frame[at : at + 15])) for at in (0, 15)],
    }[path.suffix]()
    cli("init", name)
    write("a.nn", (tmp_path / "a.nn").read_text() + LINEAR)
    trained = cli_json("run", "a.nn", "--save", "m", "--engine", "numpy")["scores"]["train"]
    assert cli_json("evaluate", "m", name)["rmse"] == pytest.approx(trained["rmse"], rel=1e-4)
    answers = [row["predicted_y"] for row in cli_json("predict", "m", name)]
    assert answers == pytest.approx(nnspec.load("m").predict(frame)["predicted_y"].tolist())


def test_init_follows_the_advice_on_arrays(cli, write):
    inputs = np.random.default_rng(0).normal(size=(3, 30))
    write("a.mat", mat(flowerInputs=inputs, flowerTargets=np.eye(3)[:, inputs.argmax(axis=0)]))
    write("b.mat", mat(P=inputs, T=np.eye(2)[:, (inputs[0] > inputs[1]) * 1]))
    write("c.npz", npz(X=inputs.T, y=np.tanh(inputs).sum(axis=0), names=["p", "q", "r"]))
    assert "if each column is an example" in cli("init", "a.mat").stdout.lower()
    starter = cli("init", "b.mat").stdout
    assert '\ndata matlab("b.mat", transpose = true)' in starter and "T1..T2 as winner" in starter
    assert '\ndata numpy("c.npz", variables = ["X", "y"])' in cli("init", "c.npz").stdout
    cli("check", "b.nn", "c.nn")
