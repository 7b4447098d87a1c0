"""What threads share: the nodes of formulas, and the modules of plugin files."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError

from nnspec.formula import node
from nnspec.registry import load_registry


def test_two_threads_that_make_one_node_get_one_object(monkeypatch):
    both = Barrier(2, timeout=0.3)

    class Interrupted(dict):
        """Lets the other thread in between looking and storing, as a weak dictionary may."""

        def setdefault(self, key, default):
            if key not in self:
                with suppress(BrokenBarrierError):
                    both.wait()
                self[key] = default
                return default
            return self[key]

    monkeypatch.setattr(node, "_interned", Interrupted())
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(node.variable, ["x", "x"])
    assert one is other


def test_no_thread_sees_a_plugin_file_half_loaded(write):
    slow = """
        import time
        from nnspec import hookimpl

        time.sleep(0.3)

        def doubled(x):
            "Twice the net input."
            return 2 * x

        @hookimpl
        def nnspec_activations():
            return [doubled]
    """
    load_registry([])
    with ThreadPoolExecutor(2) as pool:
        registries = list(pool.map(load_registry, [[write("slow.py", slow)]] * 2))
    assert [len(registry.named("doubled")) for registry in registries] == [1, 1]
