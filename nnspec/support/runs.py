"""Shortens JSON by writing a run of numbered items, such as `x1` to `x784`, as its first item.

The runs are listed apart from the record, so no text of a user's can be taken for one.
"""

import json
import operator
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

Path = list[str | int]  # the keys and positions that lead to a part of a record

SHORTEST_RUN = 32
MOST_BYTES = 10**8  # that all a record's runs may stand for; any more are written out
_BYTES_OF_AN_ITEM = 64  # in memory, beyond its text
_LONGEST_NUMBER = 9
_NUMBER = re.compile(r"(?:0|[1-9][0-9]*)\Z")


def fold_runs(record: Any) -> tuple[Any, list[Any]]:
    """Returns a copy of the record with each run cut to its first item, and a list of the runs."""
    lists: list[Any] = []
    room = MOST_BYTES

    def fold(part: Any, path: Path) -> Any:
        nonlocal room
        if isinstance(part, dict):
            return {key: fold(part[key], [*path, key]) for key in sorted(part)}
        if not isinstance(part, list) or not part or isinstance(part[0], int | float):
            return part
        # Sorting puts `x10` before `x2`, and ordering by length undoes that.
        is_sorted = {*map(type, part)} == {str} and part == sorted(part)
        items, start = sorted(part, key=len) if is_sorted else part, 0
        kept, runs = list[Any](), list[Any]()
        while start < len(items):
            count, name = _measure_run(items, start) if _may_run(items[start], path) else (1, [])
            if count >= SHORTEST_RUN and (size := _size_of_run(items[start], count)) <= room:
                runs.append({"item": len(kept), "count": count, "name": name})
                kept.append(items[start])
                room -= size
            else:
                kept += items[start : start + count]
            start += count
        if not runs:
            return [fold(item, [*path, place]) for place, item in enumerate(part)]
        lists.append({"path": path, "runs": runs, "sorted": is_sorted})
        return kept

    return fold(record, []), lists


def unfold_runs(record: Any, lists: Any) -> None:
    """Writes the runs out again, in place. Raises ValueError if they are malformed or too large."""
    room = MOST_BYTES
    try:
        folded = [(_follow(record, entry["path"]), entry) for entry in lists]
        paths = sorted(json.dumps(entry["path"])[:-1] + "," for entry in lists)
        if any(map(str.startswith, paths[1:], paths)):  # runs within runs would multiply
            raise ValueError
        for items, entry in folded:
            whole: list[Any] = []
            start = 0
            for run in entry["runs"]:
                first, count = _follow(items, [run["item"]]), run["count"]
                room -= _size_of_run(first, count)
                is_sound = run["item"] >= start and count >= SHORTEST_RUN and room >= 0
                if not (is_sound and _may_run(first, entry["path"])):
                    raise ValueError
                whole += [*items[start : run["item"]], *_count_from(first, run["name"], count)]
                start = run["item"] + 1
            whole += items[start:]
            items[:] = sorted(whole) if entry["sorted"] else whole
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise ValueError("its runs of numbered names are malformed or too long") from None


def _may_run(item: Any, path: Path) -> bool:
    """Allows runs of names anywhere, but of records only in a plan, which loading leaves unread."""
    return isinstance(item, str) or (isinstance(item, dict) and "plan" in path[:2])


def _size_of_run(first: Any, count: Any) -> int:
    if type(count) is not int:
        raise ValueError
    return count * (len(json.dumps(first)) + _BYTES_OF_AN_ITEM)


def _follow(part: Any, path: Path) -> Any:
    for key in path:
        if not (type(key) is str or (type(key) is int and key >= 0)):
            raise ValueError
        part = part[key]
    return part


def _measure_run(items: list[Any], start: int) -> tuple[int, Path]:
    """Returns how many items count up from this one, and the path to the name that counts."""
    if len(items) - start < SHORTEST_RUN:
        return 1, []
    first, name = items[start], _find_difference(items[start], items[start + 1])
    text = _follow(first, name)
    if not isinstance(text, str) or not _NUMBER.search(text[-_LONGEST_NUMBER:]):
        return 1, []
    actual = map(items.__getitem__, range(start, len(items)))
    are_equal = map(operator.eq, actual, _count_from(first, name, len(items) - start))
    return sum(takewhile(bool, are_equal)), name


def _find_difference(first: Any, second: Any) -> Path:
    """Returns the path to the first part in which two items differ."""
    if type(first) is type(second) and isinstance(first, dict | list) and len(first) == len(second):
        for key in sorted(first.keys() & second) if isinstance(first, dict) else range(len(first)):
            if first[key] != second[key]:
                return [key, *_find_difference(first[key], second[key])]
    return []


def _count_from(first: Any, name: Path, count: int) -> Iterator[Any]:
    """Yields copies of an item in which the number that ends its name rises by one each time."""
    if name:
        for part in _count_from(_follow(first, name[:1]), name[1:], count):
            item = first.copy()
            item[name[0]] = part
            yield item
    elif digits := _NUMBER.search(first[-_LONGEST_NUMBER:]):
        stem, number = first[: -len(digits[0])], int(digits[0])
        yield from map(stem.__add__, map(str, range(number, number + count)))
    else:
        raise ValueError
