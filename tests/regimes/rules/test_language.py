import pickle
from functools import reduce

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdtr as bd
from bayesdtr.regimes.history.stage import Stage
from bayesdtr.regimes.nuisance.design import whiten
from bayesdtr.regimes.patients.layout import Layout
from bayesdtr.regimes.patients.table import Table
from bayesdtr.regimes.rules import syntax
from bayesdtr.regimes.rules.expressions import Compiler
from bayesdtr.regimes.rules.formulas import Formula
from bayesdtr.regimes.study.study import Study
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.user_code.pickling import pack
from bayesdtr.space.parameters import Choice
from bayesdtr.space.space import Space

_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": _rng.normal(size=60),
        "odd name": _rng.uniform(1, 2, 60),
        "g": _rng.choice(["u", "v", "w"], 60),
        "a": _rng.integers(2, size=60),
        "y": _rng.normal(size=60),
    }
)
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def compute(text, data=DATA, p=0.5):
    compiler = Compiler(Table(data), slice(None), Space({"p": (0, 1)}))
    result = compiler.quantity(syntax.read(text, Layout(), 0)).at(np.array([[p]]))
    return np.broadcast_to(result, (1, len(data)))[0].astype(float)


def joined(template, *parts):
    return st.tuples(*parts).map(lambda pieces: template.format(*pieces))


numbers = st.recursive(
    st.sampled_from(["x", "p", "a", "2", "0.5"]),
    lambda inner: (
        joined("({} {} {})", inner, st.sampled_from("+-*"), inner)
        | joined("max({}, -{}, 1)", inner, inner)
        | joined("(({} > {}) + (x > p))", inner, inner)
    ),
    max_leaves=5,
)
conditions = st.recursive(
    joined("{} {} {}", numbers, st.sampled_from(["<", ">=", "==", "!=", "< p <"]), numbers)
    | st.sampled_from(["g == 'u'", "g not in ('v', 'w')"]),
    lambda inner: (
        joined("({} {} {})", inner, st.sampled_from(["and", "or"]), inner)
        | joined("(not {})", inner)
        | joined("({} if {} else {})", inner, inner, inner)
    ),
    max_leaves=4,
)


@quick
@given(conditions)
def test_conditions_mean_what_they_mean_in_python(text):
    expected = [eval(text, {"p": 0.5}, row) for row in DATA.to_dict("records")]
    np.testing.assert_array_equal(compute(text), expected)


def test_empty_cells_matter_only_when_they_decide():
    data = pd.DataFrame({"r": [1, 0, 0], "x": [np.nan, np.nan, 1]})
    np.testing.assert_array_equal(compute("r or x > p", data), [1, np.nan, 1])
    np.testing.assert_array_equal(compute("not r and x > p", data), [0, np.nan, 1])
    np.testing.assert_array_equal(compute("5 if r else x + p", data), [5, np.nan, 1.5])


def test_backticks_quote_names_but_not_inside_labels():
    data = pd.DataFrame({"odd name": ["`x`", "y"]})
    assert compute("`odd name` == '`x`'", data).tolist() == [1, 0]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_comment_ends_with_its_line(newline):
    data = pd.DataFrame({"x": [1, 1, 0], "g": ["#1", "#2", "#1"]})
    assert compute(f"x > p  # it's high{newline} and g == '#1'", data).tolist() == [1, 0, 0]


def test_a_name_keeps_its_micro_sign():
    name = "\N{MICRO SIGN}g"
    data = pd.DataFrame({name: [-2.0, 3.0]})
    assert compute(f"{name} > p", data).tolist() == [0, 1]
    blocks = Formula(f"0 + abs({name})", Layout(), 0).blocks([Table(data)], np.ones(2, bool))
    assert np.hstack(list(blocks.values())).tolist() == [[2], [3]]


def test_zero_times_infinity_is_unknown_rather_than_false():
    data = pd.DataFrame({"x": [0, 1]})
    np.testing.assert_array_equal(compute("p * (1 / x) >= 0", data, p=0), [np.nan, 1])
    np.testing.assert_array_equal(compute("p * (1 / x) > 1", data, p=0.5), [1, 0])


def test_the_nesting_limit_is_the_stated_one():
    np.testing.assert_array_equal(compute("-" * 64 + "x"), DATA["x"])
    with pytest.raises(InputError, match="nests more than 64"):
        compute("-" * 65 + "x")


@pytest.mark.parametrize("layer", ["({} > 0)", "max({}, 0, x)", "({} if x > 0 else 0)"])
def test_the_deepest_rule_can_travel_to_workers(layer):
    rule = reduce(lambda text, _: layer.format(text), range(63), "(x > p)")
    data = pd.DataFrame({"x": [-1, 1] * 10, "z": [0, 0, 1, 1] * 5, "y": range(20)})
    study = bd.Study(data, "y", [bd.Stage("z", rule=rule, propensity="1")], {"p": (-2, 2)})
    assigned = pickle.loads(pack(study)).history.assign(np.zeros((1, 1)))
    np.testing.assert_array_equal(assigned, [[[0, 1] * 10]])


@pytest.mark.parametrize("setting", ["rule", "propensity", "eligible", "outcome_model"])
@pytest.mark.parametrize(
    "template",
    ["open({!r}, 'w')", "I(np.save({!r}, x))", "C(x.tofile({!r}))", "bs(x, open({!r}, 'w'))"],
)
def test_text_never_runs_as_python(setting, template, tmp_path):
    given = {"rule": "1", "propensity": "1", setting: template.format(str(tmp_path / "made"))}
    with pytest.raises(InputError):
        Study(DATA, "y", [Stage("a", **given)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x > 1 & a > 0", "Write 'and'"),
        ("x ^ 2 > 1", r"'\*\*'"),
        ("x = 1", "Compare with '=='"),
        ("x.real > 1", "not allowed"),
        ("x > " + "1" * 2000, "limit is 2,000"),
        ("(" * 300 + "x" + ")" * 300, "nests more than 64.*as a column"),
        (f"{'x + ' * 50}p in ({'1, ' * 50})", "2,500 operations.*as a column"),
        ("0 < (0 < x < 1) < 2", "cannot hold another"),
    ],
)
def test_bad_expressions(text, message):
    with pytest.raises(InputError, match=message):
        compute(text)


def design(text):
    return whiten(Formula(text, Layout(), 0).blocks([Table(DATA)], np.ones(60, bool)))[0]


@pytest.mark.parametrize(
    "text",
    [
        "x + I(x**2) + log(`odd name`)",
        "g * C(a) + x:g",
        "(x + a + g)**2",
        "0 + x + center(y)",
        "bs(x, df=5) + a:poly(y, 2)",
        "cr(x, df=4) + scale(y)",
    ],
)
def test_formulas_span_what_formulaic_builds(text):
    ours, theirs = design(text), formulaic.model_matrix(text, DATA).to_numpy(dtype=float)
    projection = theirs @ np.linalg.pinv(theirs, rcond=1e-10)
    np.testing.assert_allclose(ours @ ours.T / 60, projection, atol=1e-8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + x^2", r"I\(x\*\*2\)"),
        ("x**2", r"I\(x\*\*2\)"),
        ("a ~ x", "right-hand side"),
        (".", "naming each column"),
        ("log(x)", "not a finite number"),
        ("bs(x, df=1000)", "whole numbers"),
        ("*".join(f"x{i}" for i in range(40)), "expands beyond"),
        ("x +", "Cannot read"),
        ("exp(300 * `odd name`)", "not a finite number within"),
        ("x + " * 500 + "x", "limit is 2,000.*as a column"),
        ("I(" * 300 + "x" + ")" * 300, "nests more than 64.*as a column"),
        (f"I({'-' * 1900}x)", "nests more than 64.*as a column"),
    ],
)
def test_bad_formulas(text, message):
    with pytest.raises(InputError, match=message):
        design(text)


WORDS = "x g a y 0 1 2 1e999 'u' None C( I( bs( poly( log( lag( if else and not in ** =="
PIECES = [*WORDS.split(), "`odd name`", *"+-*/:^%()[]{},.~|&>`'"]


@quick
@given(
    st.sampled_from(["rule", "propensity", "outcome_model", "eligible"]),
    st.lists(st.sampled_from(PIECES), max_size=6).map(" ".join) | st.text(max_size=8),
)
@pytest.mark.filterwarnings("ignore::bayesdtr.runtime.errors.BayesDTRWarning")
def test_any_text_ends_in_a_value_or_an_input_error(setting, text):
    try:
        stage = Stage("a", **{"rule": "1", "propensity": "1", setting: text})
        value = Study(DATA, "y", [stage]).estimate()
    except InputError:
        return
    assert np.isfinite(value)


GAPPY = DATA.assign(zero=0, gap=DATA["x"].where(DATA["g"] != "w"), word=DATA["g"].shift())
expressions = st.recursive(
    st.sampled_from(["x", "p", "arm", "g", "zero", "gap", "word", "0", "1", "1e299", "'u'"]),
    lambda inner: (
        joined("({} {} {})", inner, st.sampled_from([*"+-*/%<&", "**", "//", "==", "or"]), inner)
        | joined("{}({})", st.sampled_from(["-", "not ", "~", "log", "exp", "sin"]), inner)
        | joined("({} if {} else {})", inner, inner, inner)
        | joined("({} in ({}, 1))", inner, inner)
        | joined("min({}, {}, 1)", inner, inner)
    ),
    max_leaves=4,
)
factors = joined(
    "{}({}{})",
    st.sampled_from(["I", "C", "scale", "poly", "bs", "cr"]),
    st.sampled_from(["x", "g", "a", "zero", "gap", "x > 0", "1", "exp(9 * x)"]),
    st.sampled_from(["", "", ", 4"]),
)
formulas = st.recursive(
    st.sampled_from(["0", "1", "x", "g", "zero", "gap"]) | factors,
    lambda inner: (
        joined("({} {} {})", inner, st.sampled_from("++-*:/"), inner) | joined("({})**2", inner)
    ),
    max_leaves=3,
)


@quick
@given(
    st.fixed_dictionaries({"rule": expressions | joined("1 if {} else 0", expressions)})
    | st.dictionaries(st.sampled_from(["propensity", "outcome_model"]), formulas, min_size=1),
    st.sampled_from([None, "g != 'w'"]),
)
@pytest.mark.filterwarnings("ignore::bayesdtr.runtime.errors.BayesDTRWarning")
def test_well_formed_text_ends_in_values_or_an_input_error(texts, eligible):
    stage = Stage("a", **{"rule": "x > p", "propensity": "1"} | texts, eligible=eligible)
    try:
        study = Study(GAPPY, "y", [stage], {"p": (-1, 1), "arm": Choice([0, 1])})
        values = study.estimate({"p": [-1, 0], "arm": [0, 1]})
    except InputError:
        return
    assert np.isfinite(values).all()
