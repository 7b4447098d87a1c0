"""Telling a file's format by its first bytes, so that no reader is given another's file."""

import re
from pathlib import Path
from typing import NamedTuple

from nnspec.diagnostics import Span, error
from nnspec.table.text import open_bytes, unpacked_file_name

_START = 2**10  # bytes
_CONTROLS = re.compile(rb"[\0-\x08]")
PICTURE_SIGNATURE = (
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM.{4}\0{4}|RIFF.{4}WEBP"
    rb"|\0.{3}ftyp(hei[cx]|mif1|avif)|P[56]\n(#[^\n]*\n)*\d+ \d+\s(255|65535)\s"
)


class Format(NamedTuple):
    noun: str
    signature: bytes  # a pattern for its first bytes, which no table of text starts with
    suffixes: str = ""  # these tell it too, unless the file is text
    reader: str = ""
    advice: str = "save the table as CSV or Parquet"  # where there is no reader


_UNPACK = "unpack it, and name the table inside; only gzip and zip are read as they are"
_FORMATS = (
    Format(
        "a MATLAB file of version 7.3",
        rb"MATLAB 7\.\d MAT-file",
        advice="in MATLAB, load it and write `save('data.mat', '-v7')`",
    ),
    Format("a MATLAB file", rb"MATLAB 5\.0 MAT-file", ".mat", "matlab"),
    Format("a NumPy file", rb"\x93NUMPY", ".npy .npz", "numpy"),
    Format("an SPSS file", rb"\$FL[23]@\(#\)|.{40}ASCII SPSS PORT FILE", ".sav .zsav", "spss"),
    Format("a Stata file", rb"<stata_dta>", ".dta", "stata"),
    Format("a SAS file", rb"HEADER RECORD\*{7}LIB", ".sas7bdat .xpt", "sas"),
    Format("a Parquet file", rb"PAR1\x15", reader="parquet"),
    Format(
        "an SQLite database",
        rb"SQLite format 3\0",
        advice='export one table: `sqlite3 -header -csv FILE "select * from TABLE" > table.csv`',
    ),
    Format("a database", rb".{8}DUCK.\0|\0\x01\0\0Standard (Jet|ACE)", ".duckdb .mdb .accdb .dbf"),
    Format(
        "an HDF5 or NetCDF file",
        rb"\x89HDF\r\n|CDF[\x01\x02\x05]",
        advice="read it with h5py, pandas or xarray, and save the table as Parquet or CSV",
    ),
    Format(
        "an R data file",
        rb"RD[ABX][23]\n|[BX]\n\0|A\n[23]\n\d{6}\n\d{6}\n",
        ".rds .rdata .rda",
        advice='in R, load it and write `write.csv(table, "table.csv", row.names = FALSE)`',
    ),
    Format(
        "a Python pickle, which is never loaded since it can run code",
        rb"\x80[\x04\x05]\x95|\x80[\x02\x03][c\]}(]|(\([dl]|[\]}]|c[\w.]+\n\w+\n)(p0\n|q\0)",
        ".pkl .pickle .joblib .pt .pth",
        advice="if you trust it, load it in Python and pass it as `data=`, or save it as Parquet",
    ),
    Format("an Arrow or Feather file", rb"ARROW1\0|FEA1\0", ".feather .arrow .arrows .ipc"),
    Format("an Avro or ORC file", rb"Obj\x01", ".avro .orc"),
    Format(
        "a saved model",
        rb'.{4}\0{4}\{"',
        advice="name a file of rows here; `predict` takes the model first, and then the data",
    ),
    Format("a PDF document", rb"%PDF-\d", advice="copy its table into a spreadsheet, and save it"),
    Format("a document", rb"\{\\rtf1", ".doc .docx .odt .ppt .pptx .numbers .pages"),
    Format(
        "a web page or XML",
        rb"(?i:(\xef\xbb\xbf)?\s*<(\?xml\s|!doctype html|(html|table)[\s>]))",
        advice="download the raw file itself, or open this in a spreadsheet and save it as CSV",
    ),
    Format("a picture", PICTURE_SIGNATURE, reader="images"),
    Format("sound or video", rb"RIFF.{4}(WAVE|AVI )|ID3[\x02-\x04]|OggS\0|fLaC\0|\0.{3}ftyp"),
    Format("a tar archive", rb".{257}ustar(\0|  \0)", advice=_UNPACK),
    Format("a 7z or RAR archive", rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", advice=_UNPACK),
    Format(
        "compressed with bzip2, xz, Zstandard or LZ4",
        rb"BZh\d1AY&SY|\xfd7zXZ\0|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18",
        advice=_UNPACK,
    ),
)


def detect_file_format(path: Path) -> Format | None:
    """Returns the file's format, by its first bytes or its suffix, or None if it may be a table."""
    with open_bytes(path) as file:
        start = file.read(_START)
    suffix = Path(unpacked_file_name(path)).suffix if _CONTROLS.search(start) else None
    by_start = (known for known in _FORMATS if re.match(known.signature, start, re.DOTALL))
    by_suffix = (known for known in _FORMATS if suffix in known.suffixes.split())
    return next(by_start, None) or next(by_suffix, None)


def is_reader_format(reader: str, path: Path) -> bool:
    """Tells whether the file is in this reader's format."""
    known = detect_file_format(path)
    return known is not None and known.reader == reader


def check_format(path: Path, reader: str) -> None:
    """Refuses a file that is in a known format other than the reader's."""
    known = detect_file_format(path)
    if known and known.reader != reader:
        advice = f"name its reader: `{known.reader}(...)`" if known.reader else known.advice
        raise error("not-a-table", f"the file is {known.noun}", Span(str(path)), advice)
