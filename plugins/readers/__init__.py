"""The built-in file formats and generated data."""

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.plugins.readers.arff import Arff
from nnspec.plugins.readers.arrays import Matlab, Numpy
from nnspec.plugins.readers.delimited import Csv
from nnspec.plugins.readers.excel import Excel
from nnspec.plugins.readers.generated import Blobs, Circles, Moons, Sine, Spirals
from nnspec.plugins.readers.images import Images
from nnspec.plugins.readers.json_records import Json
from nnspec.plugins.readers.numeric import Fann, Idx, Proben1
from nnspec.plugins.readers.parquet import Parquet
from nnspec.plugins.readers.statistics import Sas, Spss, Stata


@hookimpl
def nnspec_readers() -> Definitions:
    formats = [Csv, Excel, Parquet, Json, Arff, Numpy, Matlab, Spss, Stata, Sas, Fann, Proben1, Idx]
    return [Images, *formats, Circles, Moons, Spirals, Blobs, Sine]
