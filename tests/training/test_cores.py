import threading

import pytest

from nnspec.support.resources import Cores


def test_nested_loops_use_every_core_and_no_more():
    cores, lock, meeting = Cores(3, on_failure=lambda: None), threading.Lock(), threading.Barrier(3)
    at_work, most = set(), []

    def leaf(item):
        with lock:
            at_work.add(item)
            most.append(len(at_work))
            is_early = len(most) <= 3
        if is_early:
            meeting.wait(timeout=30)
        at_work.remove(item)
        return item

    grid = [[(row, column) for column in range(20)] for row in range(5)]
    assert cores.map(lambda row: cores.map(leaf, row), grid) == grid
    assert (max(most), cores.spare) == (3, 2)


def test_a_core_that_falls_spare_joins_a_long_item_at_once():
    cores, began, meeting = Cores(2, lambda: None), threading.Event(), threading.Barrier(2)

    def restart(_):
        began.set()
        return meeting.wait(timeout=30)

    steps = [lambda: sorted(cores.map(restart, range(2))), lambda: began.wait(timeout=30)]
    assert cores.map(lambda step: step(), steps) == [[0, 1], True]
    assert cores.spare == 1


def test_a_failure_halts_the_rest_and_is_raised():
    halt = threading.Event()

    def work(item):
        return halt.wait(timeout=30) if item == 0 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        Cores(2, on_failure=halt.set).map(work, range(10))
    assert halt.is_set()
