"""From a syntax tree, its data and the plugins to a checked plan.

Start at `compilation`. For each candidate, `planner` reads the statements in order, with a module
for each, and `dry_run` tries the result on the rows. `writer` turns a plan back into a spec.
"""

from nnspec.compiler.compilation import Compiled, compile_spec, data_table
from nnspec.compiler.context import Memo
from nnspec.compiler.dry_run import Fitted
from nnspec.compiler.recipe.portfolio import Recipe
from nnspec.compiler.search import Dimension, Search
from nnspec.compiler.writer import plan_to_spec
