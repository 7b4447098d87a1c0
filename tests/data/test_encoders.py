import json
import math
import random
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnspec.encoding import Affine, Bands, Codebook, Hill, Surprises, curve
from nnspec.encoding.stored import restore_encoding, store
from nnspec.table import table_from
from tests.by_hand import decoded, encoded, input_units

X = [1.0, 2.0, 4.0, 8.0, 100.0]
Y = [0.5, 0.1, 0.7, 0.2, 0.9]
NUMBER_ENCODERS = ["standard", "minmax", "robust", "bins(4)", "decorrelate"]


@pytest.fixture
def encoder(prepared):
    """Fits an input column's encoder, and returns a function from cells to their units."""

    def encoder(cells, call):
        data = {"x": cells, "y": np.arange(len(cells)) + 0.5}
        encoding = prepared(data, f"encode {{ x: {call} }}").fitted.encoding
        return lambda new=cells: input_units(encoding, table_from({"x": new}))

    return encoder


@pytest.fixture
def target(prepared):
    """Fits a target's encoder, and returns its description and the examples."""

    def target(cells, call):
        compiled = prepared(
            {"x": np.sqrt(range(len(cells))), "y": cells}, f"encode {{ y: {call} }}"
        )
        encoding = compiled.fitted.encoding
        return encoding.targets[0], encoding.examples(compiled.dataset.table)

    return target


def test_scalings_agree_with_scikit_learn(encoder):
    scalers = pytest.importorskip("sklearn.preprocessing")
    values = np.array(X)[:, None]
    assert_allclose(encoder(X, "raw")(), values)
    assert_allclose(encoder(X, "standard")(), scalers.scale(values))
    assert_allclose(encoder(X, "minmax(-1, 3)")(), scalers.minmax_scale(values, (-1, 3)))
    assert_allclose(encoder(X, "minmax(0, 1, range = [0, 200])")(), values / 200)
    z = scalers.robust_scale(values)
    assert_allclose(encoder(X, "robust")(), z / np.sqrt(1 + (z / 3) ** 2))


def test_robust_takes_half_the_range_where_the_quartiles_are_equal(encoder):
    assert_allclose(encoder([0, 0, 0, 0, 0, 8], "robust")([4]), [[1 / math.sqrt(1 + 1 / 9)]])


def test_bins_rise_between_quantiles_and_merge_equal_ones(encoder):
    assert_allclose(encoder(X, "bins(4)")([3, -5]), [[0.5, 0, -0.5, -0.5], [-0.5] * 4])
    assert encoder([0, 0, 0, 0, 1], "bins(8)")().shape == (5, 2)


def test_decorrelate_whitens_even_a_repeated_column(prepared):
    a, b = np.random.default_rng(0).normal(size=(2, 40))
    data = {"a": a, "b": 1000 * (a + b), "c": 2 * a, "y": b**2}
    for columns, variances in (("a, b", [1, 1]), ("a, b, c", [0, 1, 1])):
        compiled = prepared(data, f"inputs {columns}\nencode {{ {columns}: decorrelate }}")
        units = input_units(compiled.fitted.encoding, compiled.dataset.table)
        assert_allclose(np.linalg.eigvalsh(units.T @ units / 40), variances, atol=1e-9)


@pytest.mark.parametrize("call", NUMBER_ENCODERS)
def test_a_constant_column_has_no_say_and_a_tiny_one_is_scaled(call, encoder):
    constant = encoder([0.1, 0.1, 0.1], call)
    assert (constant([1e6]) == constant([0.1])).all()
    assert np.ptp(encoder([1e-12, 2e-12, 3e-12], call)()) >= 0.99


@pytest.mark.parametrize("call", [*NUMBER_ENCODERS, "raw"])
def test_a_far_value_stays_finite_in_single_precision(call, encoder):
    assert np.isfinite(encoder(X, call)([1e308, -1e308]).astype(np.float32)).all()


def test_a_missing_number_takes_the_median_and_an_indicator_if_training_had_gaps(encoder):
    assert encoder([1, None, 3, 8], "raw")([None, 5]).tolist() == [[3, 1], [5, 0]]
    assert encoder([1, 3, 8], "raw")([None]).tolist() == [[3]]


def test_categories(encoder):
    new = ["b", "a", None, "z"]
    assert encoder([*"aba"], "onehot")(new).tolist() == [[0, 1], [1, 0], [0, 0], [0, 0]]
    assert encoder(["a", "b", None], "onehot(-1, 2)")([None]).tolist() == [[-1, -1, 2]]
    assert encoder([*"ab"], "onehot(order = [b, c, a])")(["a"]).tolist() == [[0, 0, 1]]
    assert encoder([*"ab"], "binary(-1, 3)")(new).ravel().tolist() == [3, -1, 1, 1]
    assert encoder([*"abc"], "ordinal([c, a, b])")([*"abc"]).ravel().tolist() == [0.5, 1, 0]
    assert encoder(["01", "1"], "onehot")(["1"]).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("binary", "takes two categories"),
        ("ordinal([a, b])", "`order` lacks `c`"),
        ("onehot(order = [a, b, c, a])", "has `a` twice"),
        ('window(3, "ab")', "`alphabet` lacks `c`"),
        ("window(2)", "must be odd"),
    ],
)
def test_an_encoder_that_does_not_fit_its_column_says_why(call, cause, prepared, refusal):
    data = {"x": [*"abc"], "y": [*"pqp"]}
    assert cause in refusal(prepared, data, f"encode {{ x: {call} }}").message


@pytest.mark.parametrize(
    "call", ["raw", "standard", "positive", "minmax(0.1, 0.9)", "robust", "hill(20)"]
)
def test_a_number_target_decodes_to_itself(call, target):
    output, examples = target([10.5, 12, 17, 11], call)
    assert_allclose(decoded(output.decoder, examples.targets), [10.5, 12, 17, 11], atol=1e-3)


@pytest.mark.parametrize(
    ("cells", "call", "codes"),
    [
        ("ba", "onehot(0.1, 0.9)", [[0.1, 0.9], [0.9, 0.1]]),
        ("ba", "binary(order = [b, a])", [[0], [1]]),
        ("bac", "ordinal", [[0.5], [0], [1]]),
        ("bac", "local([0.1, 0.9, 0.5])", [[0.9], [0.1], [0.5]]),
        ("b#", 'codebook("codes.csv")', [[1, 1], [0, 1]]),
    ],
)
def test_a_class_target_decodes_to_itself(cells, call, codes, target, write):
    write("codes.csv", "#,0,1\nb,1,1\nspare,1,0\n")
    output, examples = target([*cells], call)
    assert examples.targets.tolist() == codes
    assert [output.classes[int(at)] for at in decoded(output.decoder, examples.targets)] == [*cells]


def test_local_is_ambiguous_between_its_bands(target):
    outputs = np.array([[-0.5], [0.19], [0.21], [0.79], [0.81], [1.5]])
    assert decoded(target([*"ab"], "local")[0].decoder, outputs).tolist() == [0, 0, -1, -1, 1, 1]
    assert target([*"ab"], "local(margin = 0.3)")[0].decoder == Bands((0, 1), 0.3)


def test_a_codebook_goes_by_angle_and_ties_go_to_the_first(target, write, refusal):
    decoder = Codebook(((1, 0, 0), (1, 1, 0), (1, 1, 0)))
    assert decoded(decoder, np.array([[0.2, 0.19, 0], [0.9, 0.1, 0], [0, 0, 0]])).tolist() == [
        1,
        0,
        0,
    ]
    write("codes.csv", "a,1,0\nb,0,0\n")
    assert refusal(target, [*"ab"], 'codebook("codes.csv")').span.line == 2


def test_only_the_fit_inverts_a_hill(target, refusal):
    hill = Hill(30, 0, 29, math.sqrt(5))
    outputs = encoded(hill, np.array([14.4, 0]))
    assert_allclose(outputs[0], np.exp(-((np.arange(30) - 14.4) ** 2) / 10))
    assert_allclose(decoded(hill, outputs), [14.4, 0], atol=2e-3)
    rough = target([1.5, 2], "hill(30, 0, 29, decode = neighbours)")[0].decoder
    assert_allclose(decoded(rough, outputs), [14.05, 0.48], atol=6e-3)
    assert "only from 0 to 1" in refusal(target, [0.5, 2], "hill(5, 0, 1)").message


def test_a_window_is_centred_and_never_sees_the_next_word(prepared, refusal):
    spec = 'encode { x: window(3, "abc") }'
    compiled = prepared({"x": ["ab", "c"], "y": ["01", "0"]}, spec)
    encoding = compiled.fitted.encoding
    examples = encoding.examples(compiled.dataset.table)
    seen = [
        "".join(encoding.unit_names[at][-1] for at in np.flatnonzero(row))
        for row in examples.inputs
    ]
    assert seen == [" ab", "ab ", " c "]
    assert (examples.starts.tolist(), examples.actual.ravel().tolist()) == ([0, 2, 3], [0, 1, 0])


def test_a_target_string_must_be_as_long_as_its_window(prepared, refusal):
    problem = refusal(prepared, {"x": ["ab", "c"], "y": ["pq", "pq"]}, "encode { x: window(3) }")
    assert (problem.code, problem.span.line) == ("string-length", 2)


def test_winner_takes_the_highest_column(prepared, refusal):
    compiled = prepared({"x": Y[:2], "p": [0, 1], "q": [1, 0]}, predict="p..q as winner")
    assert compiled.fitted.encoding.examples(compiled.dataset.table).actual.tolist() == [[1], [0]]
    tied = {"x": Y[:2], "p": [0, 1], "q": [1, 1]}
    assert refusal(prepared, tied, predict="p..q as winner").code == "no-winner"


def test_a_curve_must_be_a_formula():
    assert Affine(("x",), (0,), ((1,),), (0,), curve(np.log1p)).curve.evaluate("value", x=0.0) == 0
    with pytest.raises(ValueError, match="no formula"):
        curve(lambda x: x if x > 0 else 0)


@pytest.fixture
def varied(prepared):
    data = {"x": [*X[:4], None], "c": [*"abcab"], "d": [*"pqpqp"], "y": Y, "z": [*"uvuvw"]}
    text = "encode { x: robust, bins(2); d: binary; y: hill(4); z: local }"
    return prepared(data, text, predict="y, z").fitted.encoding, table_from(data)


def test_columns_match_by_name_and_one_row_equals_the_batch(varied):
    encoding, table = varied
    whole = input_units(encoding, table)
    many = table.select(["d", "c", "x"]).take(np.arange(9000) % 5)
    assert (input_units(encoding, many)[-5:] == whole).all()
    assert (input_units(encoding, table.take(slice(4, 5))) == whole[4:]).all()
    assert encoding.input_units == {"x": range(4), "c": range(4, 7), "d": range(7, 8)}


def test_surprises_are_counted_across_chunks(varied):
    surprises = Surprises(varied[0])
    surprises.add(varied[1])
    assert surprises.notes() == []
    for _ in range(2):
        surprises.add(table_from({"x": [8.5, 9.4], "c": ["new", None], "d": [*"pq"]}))
    assert [note.message for note in surprises.notes()] == [
        "`c` has 2 missing values, and training had none",
        "`c` has 2 values that training never saw, such as `new`",
        "`x` has 2 values far outside its training range, 1 to 8",
    ]


def test_surprises_in_many_columns_are_summed(prepared):
    data = {f"x{n}": X for n in range(9)}
    surprises = Surprises(prepared({**data, "y": Y}).fitted.encoding)
    surprises.add(table_from(dict.fromkeys(data, (999, -999))))
    *first, rest = surprises.notes()
    assert len(first) == 3
    assert rest.message == "6 more columns have 12 values far outside their training ranges"


def test_an_encoding_survives_json_and_a_damaged_one_is_refused_or_usable(varied):
    encoding, table = varied
    text = json.dumps(store(encoding))
    assert restore_encoding(json.loads(text)) == encoding
    chance, refused = random.Random(0), 400
    for _ in range(400):
        stored = holder = json.loads(text)
        while True:
            key = chance.choice([*holder] if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or chance.random() < 0.15:
                break
            holder = holder[key]
        holder[key] = chance.choice([None, -1, 10**400, math.nan, "gap", [], {}, [[]], True])
        with suppress(ValueError):
            damaged = restore_encoding(stored)
            assert len(input_units(damaged, table)) == 5
            refused -= 1
    assert refused > 300
