"""Writes the files that nettalk.nn reads, from the public corpus.

    python prepare_nettalk.py SOURCE_FOLDER OUTPUT_FOLDER

The source folder holds `nettalk.data`, `nettalk_1000_words.txt` and `phoneme_features.json`;
nettalk.nn says where they come from.
"""

import argparse
import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

HEADER = ("word", "phonemes", "stress")


def first_pronunciations(corpus: Path) -> tuple[dict[str, list[str]], list[int]]:
    """Each word's row, and the lines on which phonemes or stresses do not match the letters."""
    words: dict[str, list[str]] = {}
    faulty = []
    for number, line in enumerate(corpus.read_text("ascii").splitlines(), 1):
        row = line.split("\t")[:3]
        if len(row) < 3 or not row[0]:  # the preamble
            continue
        if len(set(map(len, row))) == 1:
            words.setdefault(row[0], row)
        else:
            faulty.append(number)
    return words, faulty


def codes(symbols: Mapping[str, Any], features: Sequence[str]) -> list[list[object]]:
    rows: list[list[object]] = [["label", *features]]
    for symbol, entry in symbols.items():
        rows.append([symbol, *(int(feature in entry["features"]) for feature in features)])
    return rows


def write(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def prepare(source: Path, output: Path) -> str:
    words, faulty = first_pronunciations(source / "nettalk.data")
    listed = (source / "nettalk_1000_words.txt").read_text("ascii").split()
    common = [words[word] for word in listed if word in words]
    code = json.loads((source / "phoneme_features.json").read_text("utf-8"))
    output.mkdir(parents=True, exist_ok=True)
    write(output / "nettalk-common.csv", [HEADER, *common])
    write(output / "nettalk-dictionary.csv", [HEADER, *words.values()])
    write(output / "nettalk-phonemes.csv", codes(code["phonemes"], list(code["_feature_indices"])))
    write(
        output / "nettalk-stress.csv", codes(code["stress_encoding"], list(code["_stress_indices"]))
    )
    return (
        f"{len(common):,} of the {len(listed):,} common words, and {len(words):,} in all; "
        f"faulty lines left out: {', '.join(map(str, faulty)) or 'none'}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    print(prepare(**vars(parser.parse_args())))
