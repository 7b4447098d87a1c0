"""From a plan's files to its rows: reading, derived columns, checks, partitions and fitting."""

from nnspec.arrays import Partition
from nnspec.dataset.checks import check_column, check_held_out_repeats, check_inputs, check_mixture
from nnspec.dataset.dataset import (
    Dataset,
    TimeSeriesTable,
    add_made_columns,
    keep_needed_columns,
    load_dataset,
    time_columns,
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
from nnspec.dataset.repeats import are_duplicates_expected, have_conflicting_targets
from nnspec.dataset.synthetic import Material, weigh_examples
