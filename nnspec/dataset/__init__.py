"""From a plan's files to its rows: reading, derived columns, checks, partitions and fitting."""

from nnspec.arrays import Partition
from nnspec.dataset.checks import check_column, check_held_out, check_inputs, check_mixture
from nnspec.dataset.dataset import (
    Dataset,
    Series,
    load_dataset,
    time_columns,
    with_made_columns,
    with_needed,
)
from nnspec.dataset.derived import Lineage
from nnspec.dataset.fitting import Fitter, Samples, fit_encoding, target_classes, target_kind
from nnspec.dataset.partition import folds, for_validation, hold_out, partition, pieces, rotation
from nnspec.dataset.reading import (
    file_arguments,
    files_of,
    path_of,
    read,
    read_chunks,
    reader_call,
    takes_path,
    with_data_line,
)
from nnspec.dataset.repeats import inputs_recur, repeats_are_natural
from nnspec.dataset.synthetic import Material, augmenter, weigh_examples
