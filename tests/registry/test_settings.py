from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Literal

import pytest
from jsonschema import Draft202012Validator

from nnspec import SpecError
from nnspec.protocols import Count, FilePath, Fraction, Learned, Positive
from nnspec.registry import Plugin, load_registry
from nnspec.registry.plugin import _fits
from nnspec.support.serialise import schema_of
from nnspec.tracing.formulas import learned_settings


@dataclass(frozen=True)
class SGDRestart:
    """A plugin with every
    sort of setting.

    More about it.
    """

    size: Count
    share: Fraction = 0.5
    _: KW_ONLY
    mode: Literal["fast", "slow"] = "fast"
    ends: tuple[float, float] | None = None
    names: list[str] = field(default_factory=list)

    def __post_init__(self):
        if self.ends and self.ends[0] > self.ends[1]:
            raise ValueError("`ends` must rise")


PLUGIN = Plugin("optimiser", SGDRestart, "test")


def test_a_dataclass_describes_itself():
    assert PLUGIN.signature == (
        "sgd_restart(size, share = 0.5, mode = fast, ends = none, names = [])"
    )
    assert PLUGIN.summary == "A plugin with every sort of setting."
    assert [each.name for each in PLUGIN.parameters if each.positional] == ["size", "share"]
    assert PLUGIN.schema["required"] == ["size"]
    share = {"type": "number", "minimum": 0, "exclusiveMaximum": 1, "default": 0.5}
    assert PLUGIN.schema["properties"]["share"] == share


def test_a_function_without_annotations_takes_types_from_its_defaults():
    def ripple(x, height=1.0, *, waves=2):
        return x

    properties = Plugin("activation", ripple, "test").schema["properties"]
    assert {name: schema["type"] for name, schema in properties.items()} == {
        "height": "number",
        "waves": "integer",
    }


def test_arguments_take_their_settings_types():
    made = PLUGIN.create({"size": 1e3, "share": 0, "ends": [1, 2]})
    assert repr((made.size, made.share, made.ends)) == "(1000, 0.0, (1.0, 2.0))"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "`sgd_restart` needs `size`"),
        ({"szie": 1}, "has no setting `szie`: the nearest name is `size`"),
        ({"size": 1, "x": 1}, "its settings are `size`, `share`, `mode`"),
        ({"size": 1.5}, "must be a whole number, at least 1, not `1.5`"),
        ({"size": True}, "not `true`"),
        ({"size": 1, "share": 1}, "must be a number, at least 0 and below 1, not `1`"),
        ({"size": 1, "mode": "idle"}, "must be `fast` or `slow`, not `idle`"),
        ({"size": 1, "ends": [1]}, "must be a list of 2 numbers or `none`, not `[1]`"),
        ({"size": 1, "ends": [2, 1]}, "in `sgd_restart`, `ends` must rise"),
    ],
)
def test_each_mistake_is_one_problem(arguments, words):
    [problem] = PLUGIN.problems(arguments)
    assert words in f"{problem.message}: {problem.help}"


def test_an_annotation_that_cannot_be_resolved_is_named():
    def broken(x, *, size: "Absent" = 1):  # noqa: F821
        return x

    with pytest.raises(SpecError, match=r"the settings of `broken` in mine\.py cannot be read"):
        Plugin("activation", broken, "mine.py").problems({})


def test_a_ranged_type_may_stand_in_a_union():
    def capped(
        x,
        *,
        size: Count | None = None,
        cap: Positive | Literal["auto"] = "auto",
        top: Annotated[float | None, {"maximum": 2}] = None,
        table: FilePath | None = None,
    ):
        return x

    plugin = Plugin("activation", capped, "test")
    assert not plugin.problems({"size": 3, "cap": 0.5, "top": None})
    assert [each.message for each in plugin.problems({"size": 0, "cap": 0, "top": 3})] == [
        "`size` of `capped` must be a whole number, at least 1 or `none`, not `0`",
        "`cap` of `capped` must be a number, above 0 or `auto`, not `0`",
        "`top` of `capped` must be a number, at most 2 or `none`, not `3`",
    ]
    assert [each.name for each in plugin.parameters if each.is_file] == ["table"]


@pytest.mark.parametrize("first_line", ["", "from __future__ import annotations"])
def test_a_dict_within_a_union_works_or_has_its_cure(write, first_line):
    source = f"""
        {first_line}
        from typing import Annotated
        from nnspec import hookimpl

        def capped(x, *, top: Annotated[float, {{"maximum": 2}}] | None = None):
            return x

        @hookimpl
        def nnspec_activations():
            return [capped]
    """

    def problems():
        registry = load_registry([write("own.py", source)])
        return next(each for each in registry if each.name == "capped").problems({"top": 3})

    try:
        _ = Annotated[float, {}] | None
    except TypeError:  # it depends on Python's version
        with pytest.raises(SpecError, match="put the union inside the annotation"):
            problems()
    else:
        assert "at most 2" in problems()[0].message


def test_a_learned_setting_with_a_range_is_still_learned():
    def leaning(x, *, slope: Annotated[Learned, {"minimum": 0}] = 0.25, lift: float = 0):
        return x

    assert learned_settings(Plugin("activation", leaning, "test").create({})) == ("slope",)


def test_every_built_in_has_a_summary_and_a_schema_that_accepts_its_defaults():
    for plugin in load_registry():
        assert plugin.summary, plugin.name
        Draft202012Validator.check_schema(plugin.schema)
        Draft202012Validator({**plugin.schema, "required": []}).validate(plugin.defaults)


def test_a_value_fits_a_setting_exactly_when_it_meets_its_json_schema():
    values = [None, True, False, -1, 0, 0.5, 1, 1.0, 3, 1e9, 10**400, "", "utc", "best", {}]
    values += [[], [1], [True], ["a"], [1, 1], [1, "a"], [0.5, 2], [1, 2, 3], [[1, 2]]]
    annotations = [
        Literal[0, True, None],
        tuple[int, str],
        list[tuple[Count, Count]],
        Annotated[int | bool | None, {"minimum": 1}],
        Annotated[int, {"multipleOf": 3, "exclusiveMinimum": 0}],
        Annotated[list[int], {"uniqueItems": True}],
        Annotated[float, {"if": {"minimum": 1}, "then": {"type": "integer", "maximum": 2}}],
    ]
    built_in = {str(x.schema): x.schema for plugin in load_registry() for x in plugin.parameters}
    for schema in [*built_in.values(), *map(schema_of, annotations)]:
        oracle = Draft202012Validator(schema)
        assert [x for x in values if _fits(x, schema) != oracle.is_valid(x)] == [], schema
