"""From a syntax tree, its data and the plugins to a checked plan, in three stages.

`settings` holds what the text says, `problem` what is in the data and is asked of it, and
`planning` what will be trained. Start at `compilation`, which runs them. `recipe` supplies the
settings that a spec leaves out, `search` varies them, and `comparison` gives several specs the
same rows. `writer` turns a plan back into a spec.
"""

from nnspec.compiler.compilation import Compilation, Compiled, compile_spec, data_table, read_source
from nnspec.compiler.context import Memo
from nnspec.compiler.planning.dry_run import Fitted
from nnspec.compiler.recipe.portfolio import Recipe
from nnspec.compiler.search.dimensions import Dimension, Search
from nnspec.compiler.writer import plan_to_spec
