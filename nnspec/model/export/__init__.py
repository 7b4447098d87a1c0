"""A model in another program's terms, from raw values to labels and the user's units."""

from importlib import import_module
from pathlib import Path

from nnspec.diagnostics import Diagnostic, error
from nnspec.model.export.names import to_identifier
from nnspec.model.export.precision import check_single_precision, note_double_precision_columns
from nnspec.model.export.rarity import warn_of_rare_values
from nnspec.model.parts import ModelParts
from nnspec.support.extras import require
from nnspec.support.files import check_destination, write_file
from nnspec.wording import listing

# Each of these modules has `write(model, name) -> bytes`.
FORMATS = {".onnx": "onnx", ".c": "c", ".py": "python", ".js": "javascript", ".mjs": "javascript"}
FORMATS |= {".html": "page", ".xlsx": "workbook", ".txt": "equations"}
IN_SINGLE = ("onnx", "c")  # whose `write` also takes `single`
OF_TABLES = ("onnx", "workbook")  # which look back at whichever rows stand above
LIBRARIES = {"onnx": "onnx", "workbook": "xlsxwriter"}


def export(model: ModelParts, path: Path, precision: str = "double") -> list[Diagnostic]:
    """Writes the model in the format that the file's ending names, and returns any notes."""
    if (module := FORMATS.get(path.suffix.lower())) is None:
        message = f"the ending of `{path.name}` names no format"
        raise error("export-format", message, help=f"end it in one of {', '.join(FORMATS)}")
    if precision not in ("double", "single"):
        message = f"`precision` must be `double` or `single`, not `{precision}`"
        raise error("export-precision", message)
    if (single := precision == "single") and module not in IN_SINGLE:
        message = f"a `{path.suffix}` file is always in double precision"
        advice = "only `.c` and `.onnx` files can be in single"
        raise error("export-precision", message, help=advice)
    if module in OF_TABLES and (time := model.prediction_data.time) and time.series:
        message = f"a `{path.suffix}` file cannot keep the series of {listing(time.series)} apart"
        advice = (
            "export it as Python, JavaScript or C, which take each row with its own earlier rows"
        )
        raise error("export-limit", message, help=advice)
    if module in LIBRARIES:
        require(LIBRARIES[module], "export", f"writing a `{path.suffix}` file")
    check_destination(path)
    writer = import_module(f"{__name__}.{module}")
    if single:
        check_single_precision(model)
    options = {"single": True} if single else {}
    write_file(path, writer.write(model, to_identifier(path.stem), **options))
    if module == "page":
        return warn_of_rare_values(model)
    return note_double_precision_columns(model) if single else []
