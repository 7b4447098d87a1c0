"""From a plan's files to its rows: reading, derived columns, checks, partitions and fitting."""

from nnspec.arrays import Partition
from nnspec.dataset.checks import check_column, check_held_out_repeats, check_inputs, check_mixture
from nnspec.dataset.dataset import (
    Dataset,
    TimeSeriesTable,
    load_dataset,
    time_columns,
    with_made_columns,
    with_needed,
)
from nnspec.dataset.derived import Lineage
from nnspec.dataset.fitting import Fitter, Samples, fit_encoding, target_classes, target_kind
from nnspec.dataset.partition import folds, for_validation, hold_out, partition, pieces, rotation
from nnspec.dataset.reading import (
    advise_as_data_line,
    choose_reader_call,
    file_arguments,
    locate_call_files,
    path_of,
    read,
    read_chunks,
    takes_path,
)
from nnspec.dataset.repeats import do_equal_inputs_disagree, repeats_are_natural
from nnspec.dataset.synthetic import Material, augmenter, weigh_examples
