"""The sizes past which data is refused."""

MOST_COLUMNS = 20_000
MOST_CATEGORIES = 10_000
MOST_LEARNT_CATEGORIES = 150_000  # of a column whose encoders all learn from the targets
MOST_LEARNT_CODES = 2_000_000  # its values, times the classes and targets
MOST_UNITS = 200_000  # of all the inputs together
MOST_CELLS = 2**31  # of a table that is unpacked from a sparse, compressed or encoded form
MOST_PIXEL_CELLS = 10**9  # of a folder of pictures, each of which takes 5 bytes in training
MOST_FILE_PIXELS = 120_000_000  # of one picture, before it is resized
MOST_UNZIPPED_BYTES = 8 * MOST_CELLS
LONGEST_LINE = 2**20  # characters
LARGEST_NUMBER = 1e100  # in training rows, so that squares stay finite
DEEPEST_NESTING = 32  # of a row in JSON
