"""The sizes past which data is refused."""

MOST_COLUMNS = 20_000
MOST_CATEGORIES = 10_000
MOST_UNITS = 200_000  # of all the inputs together
MOST_CELLS = 2**31  # of a table that is unpacked from a sparse, compressed or encoded form
MOST_UNZIPPED_BYTES = 8 * MOST_CELLS
LONGEST_LINE = 2**20  # characters
LARGEST_NUMBER = 1e100  # in training rows, so that squares stay finite
DEEPEST_NESTING = 32  # of a row in JSON
