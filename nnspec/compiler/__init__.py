"""From a syntax tree, its data and the plugins to a checked plan."""

from nnspec.compiler.compilation import Compiled, compile_spec, data_table
from nnspec.compiler.memo import Memo
from nnspec.compiler.search import Dimension, Search
from nnspec.compiler.writer import plan_to_spec

__all__ = ["Compiled", "Dimension", "Memo", "Search", "compile_spec", "data_table", "plan_to_spec"]
