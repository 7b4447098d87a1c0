"""One plugin: its name, its settings, and whether some arguments suit them."""

import inspect
import operator
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from types import NoneType
from typing import Any, get_type_hints

from nnspec.diagnostics import error, nearest
from nnspec.support.serialise import Schema, schema_of
from nnspec.wording import joined, snake_case, spelt

_NOUNS = {
    "boolean": ("`true` or `false`", "truth values"),
    "integer": ("a whole number", "whole numbers"),
    "number": ("a number", "numbers"),
    "string": ("text", "texts"),
    "null": ("`none`", "`none`"),
    "array": ("a list", "lists"),
}
_JSON_TYPES = {bool: "boolean", str: "string", list: "array", dict: "object", NoneType: "null"}
_BOUNDS = {
    "exclusiveMinimum": ("above", operator.gt),
    "minimum": ("at least", operator.ge),
    "exclusiveMaximum": ("below", operator.lt),
    "maximum": ("at most", operator.le),
}
# The keywords that annotations give, each with the type of value that it applies to, and its test.
_KEYWORDS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "anyOf": ("any", lambda value, branches: any(_fits(value, x) for x in branches)),
    "type": ("any", lambda value, name: name in _types_of(value)),
    "enum": ("any", lambda x, among: any(x == y and _types_of(x) == _types_of(y) for y in among)),
    "items": ("array", lambda items, schema: all(_fits(item, schema) for item in items)),
    "prefixItems": ("array", lambda items, schemas: all(map(_fits, items, schemas))),
    "minItems": ("array", lambda items, fewest: len(items) >= fewest),
    "maxItems": ("array", lambda items, most: len(items) <= most),
    **{keyword: ("number", compare) for keyword, (_, compare) in _BOUNDS.items()},
}


@dataclass(frozen=True)
class PluginSetting:
    """A setting. Its default is a JSON value, and means nothing if it is `required`."""

    name: str
    schema: Schema
    default: Any
    required: bool
    positional: bool

    @property
    def expected(self) -> str:
        """Says in words what values the setting takes."""
        return describe(self.schema)

    @property
    def is_learned(self) -> bool:
        """Tells whether it is the starting value of a trained parameter for each unit."""
        return self.schema.get("format") == "learned"

    @property
    def is_file(self) -> bool:
        return "file" in (x.get("format") for x in (self.schema, *alternatives(self.schema)))

    def __str__(self) -> str:
        return self.name if self.required else f"{self.name} = {spelt(self.default)}"


@dataclass(frozen=True)
class ArgumentProblem:
    """What is wrong with one argument or, where `argument` is None, with the whole call."""

    argument: str | None
    message: str
    help: str | None = None


@dataclass(frozen=True)
class Plugin:
    kind: str
    definition: Any  # a function or a dataclass
    origin: str  # "built-in", a distribution's name or a file's path

    @cached_property
    def name(self) -> str:
        return snake_case(self.definition.__name__)

    @cached_property
    def description(self) -> str:
        text = inspect.cleandoc(self.definition.__doc__ or "")
        # A dataclass with no docstring is given its signature as one.
        return "" if text.startswith(f"{self.definition.__name__}(") else text

    @property
    def summary(self) -> str:
        return " ".join(self.description.partition("\n\n")[0].split())

    @cached_property
    def parameters(self) -> tuple[PluginSetting, ...]:
        try:
            settings = tuple(_read_settings(self.definition))
        except (NameError, TypeError, SyntaxError) as fault:
            message = f"the settings of `{self.name}` in {self.origin} cannot be read: {fault}"
            raise error("broken-plugin", message, help=union_advice(fault)) from fault
        for setting in settings:
            may_learn = setting.is_learned and self.kind == "activation"
            if _holds_learned(setting.schema) and not may_learn:
                message = f"`{setting.name}` of `{self.name}` in {self.origin} cannot be `Learned`"
                advice = (
                    "only an activation's setting can, with no union or tuple round it; "
                    "a layer gives its trained parameters from `start`"
                )
                raise error("broken-plugin", message, help=advice)
        return settings

    @property
    def signature(self) -> str:
        """Gives the call with its defaults, as a spec writes it."""
        settings = ", ".join(map(str, self.parameters))
        return f"{self.name}({settings})" if settings else self.name

    @property
    def defaults(self) -> dict[str, Any]:
        return {x.name: x.default for x in self.parameters if not x.required}

    @cached_property
    def schema(self) -> Schema:
        """Gives the JSON Schema of the named arguments."""
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": self.name,
            "description": self.description,
            "type": "object",
            "properties": {
                x.name: x.schema | ({} if x.required else {"default": x.default})
                for x in self.parameters
            },
            "required": [setting.name for setting in self.parameters if setting.required],
            "additionalProperties": False,
        }

    def problems(self, arguments: Mapping[str, Any]) -> list[ArgumentProblem]:
        """Finds all that is wrong with the arguments, by the schema and `__post_init__`."""
        problems = [*self._check_names(arguments), *self._check_values(arguments)]
        if not problems:
            try:
                self.create(arguments)
            except ValueError as fault:
                return [ArgumentProblem(None, f"in `{self.name}`, {fault}")]
        return problems

    def create(self, arguments: Mapping[str, Any]) -> Any:
        """Makes the dataclass's instance, or binds all the function's settings."""
        schemas = self.schema["properties"]
        given = self.defaults | dict(arguments)
        settings = {name: as_python(value, schemas[name]) for name, value in given.items()}
        if inspect.isclass(self.definition):
            return self.definition(**settings)
        return partial(self.definition, **settings)

    def _check_names(self, arguments: Mapping[str, Any]) -> Iterator[ArgumentProblem]:
        names = list(self.schema["properties"])
        guesses = {name: nearest(name, names) for name in arguments if name not in names}
        settings = ", ".join(f"`{name}`" for name in names)
        for name, guess in guesses.items():
            advice = f"its settings are {settings}" if names else "it takes no settings"
            advice = f"the nearest name is `{guess}`" if guess else advice
            yield ArgumentProblem(name, f"`{self.name}` has no setting `{name}`", advice)
        for setting in self.parameters:
            if setting.required and setting.name not in (*arguments, *guesses.values()):
                advice = f"`{setting.name}` is {setting.expected}"
                yield ArgumentProblem(None, f"`{self.name}` needs `{setting.name}`", advice)

    def _check_values(self, arguments: Mapping[str, Any]) -> Iterator[ArgumentProblem]:
        for setting in self.parameters:
            value = as_json(arguments.get(setting.name))
            if setting.name in arguments and not _fits(value, setting.schema):
                message = f"`{setting.name}` of `{self.name}` must be {setting.expected}"
                yield ArgumentProblem(setting.name, f"{message}, not `{spelt(value)}`")


def union_advice(fault: BaseException) -> str | None:
    """Advises on the error that Python before 3.11.9 raises for a dict in a union of types."""
    frames = [frame for frame, _ in traceback.walk_tb(fault.__traceback__)]
    if "unhashable type" in str(fault) and frames[-1].f_globals.get("__name__") == "typing":
        return 'put the union inside the annotation: `Annotated[float | None, {"maximum": 2}]`'
    return None


def _fits(value: Any, schema: Schema) -> bool:
    """Tells whether a JSON value meets a setting's schema."""
    for keyword, (json_type, meets) in _KEYWORDS.items():
        applies = keyword in schema and json_type in ("any", *_types_of(value))
        if applies and not meets(value, schema[keyword]):
            return False
    if not (others := {key: schema[key] for key in schema.keys() - {*_KEYWORDS, "format"}}):
        return True
    from jsonschema import Draft202012Validator  # slow to import, and needed by few plugins

    return Draft202012Validator(others).is_valid(value)


def _types_of(value: Any) -> list[str]:
    if isinstance(value, Real) and not isinstance(value, bool):
        return ["number"] if value % 1 else ["number", "integer"]
    return [name for kind, name in _JSON_TYPES.items() if isinstance(value, kind)]


def _read_settings(definition: Callable[..., Any]) -> Iterator[PluginSetting]:
    """Yields a dataclass's fields, or a function's arguments that its caller does not pass."""
    is_class = inspect.isclass(definition)
    hints = get_type_hints(definition, include_extras=True)
    factories = getattr(definition, "__dataclass_fields__", {})
    for name, argument in inspect.signature(definition).parameters.items():
        named_only = argument.kind is argument.KEYWORD_ONLY
        required = argument.default is argument.empty
        if not (is_class or named_only or not required):
            continue
        default = None if required else argument.default
        if name in factories and callable(factory := factories[name].default_factory):
            default = factory()
        schema = schema_of(hints.get(name, Any if default is None else type(default)))
        yield PluginSetting(name, schema, as_json(default), required, not (is_class and named_only))


def _holds_learned(schema: Schema) -> bool:
    inner = [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
    return schema.get("format") == "learned" or any(map(_holds_learned, inner))


def alternatives(schema: Schema) -> list[Schema]:
    """Gives the branches of a union, or the schema alone."""
    return list(schema.get("anyOf", [schema]))


def describe(schema: Schema, plural: bool = False) -> str:
    """Says in words what a schema accepts, such as `a number, at least 0 and below 1`."""
    if "anyOf" in schema:
        shared = {key: schema[key] for key in _BOUNDS if key in schema}
        branches = [describe(branch | shared, plural) for branch in schema["anyOf"]]
        return ("; or " if sum("," in branch for branch in branches) > 1 else " or ").join(branches)
    if "enum" in schema:
        return joined([f"`{spelt(choice)}`" for choice in schema["enum"]], "or")
    if "type" not in schema:
        return "values" if plural else "any value"
    noun = _NOUNS[schema["type"]][plural]
    if schema["type"] == "array":
        size = f"{schema['minItems']} " if "minItems" in schema else ""
        if size and "maxItems" not in schema:
            size += "or more "
        return f"{noun} of {size}{describe(schema.get('items', {}), plural=True)}"
    is_number = schema["type"] in ("integer", "number")
    bounds = [f"{words} {schema[key]}" for key, (words, _) in _BOUNDS.items() if key in schema]
    return f"{noun}, {' and '.join(bounds)}" if bounds and is_number else noun


def as_json(value: Any) -> Any:
    return [as_json(item) for item in value] if isinstance(value, list | tuple) else value


def as_python(value: Any, schema: Schema) -> Any:
    """Converts a value to its setting's type: a list to a tuple, and `rate = 2` to a float."""
    branches = alternatives(schema)
    if isinstance(value, list | tuple):
        items: Schema = next((branch["items"] for branch in branches if "items" in branch), {})
        return tuple(as_python(item, items) for item in value)
    types = {branch.get("type") for branch in branches} & {"number", "integer"}
    if type(value) in (int, float) and len(types) == 1:
        return float(value) if "number" in types else int(value)
    return value
