"""Whatever a spec holds, it ends in a result or an InputError."""

import copy
import datetime
import math
import os
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bayesdtr as bd
from bayesdtr.spec.job import Job
from bayesdtr.spec.source import read_source
from tests.spec.examples import CALIBRATION, GRID, REGIMES, STAGE, check, write, write_files

AXIS = {"cutoff": {"start": 30, "stop": 70, "step": 10}}
PRIOR = {"distribution": "LogNormal", "mu": 0, "sigma": 1}
SPECS = [
    GRID
    | {
        "estimator": {"name": "dr", "max_weight": 10, "fit_on": "family"},
        "data": {"file": "trial.csv", "filter": "age > 21", "drop_missing": ["lab"]}
        | {"missing": ["NA"], "types": {"site": "text"}, "encoding": "utf-8", "separator": ","},
        "study": {"outcome": "y", "direction": "minimize", "cluster": "site", "weights": "lab"},
        "constraints": {"min_followers": 2, "rare_probability": 0.01},
        "compute": {"cores": 1, "checkpoint": "kept"},
    },
    GRID
    | {
        "method": "msm",
        "formula": "cutoff + I(cutoff**2)",
        "grid": [{"cutoff": x} for x in (30, 50, 70)],
    },
    REGIMES
    | {
        "method": "evaluate",
        "regimes": {"old": {"cutoff": 60}, "young": {"cutoff": 40}},
        "parameters": {"cutoff": {"options": [40, 60]}},
        "stages": [
            STAGE
            | {"propensity": {"known": {"0": 0.5, "1": "1 / 2"}}, "covariates": ["age"]}
            | {"eligible": "age > 0", "offered": {"1": "age > 0"}, "outcome_model": "age * arm"}
        ],
    },
    REGIMES
    | {
        "parameters": {"cutoff": {"kind": "Integer", "low": 30, "high": 70}},
        "emulator": {
            "noise": "none",
            "priors": {"lengthscale": PRIOR, "mean": 0},
            "nuts": {"draws": 99},
        },
        "design": {"grid": AXIS},
        "stopping": {"steps": 2, "plateau": 0.1},
        "bootstrap": {"replicates": 2, "path_grid": AXIS, "report_steps": [1]},
    },
    CALIBRATION
    | {
        "parameters": {"rate": {"low": 0.1, "high": 0.5, "log": True}, "start": [5, 15]},
        "plan": {"blocks": [{"parameters": ["rate", "start"], "targets": ["level"]}]},
        "design": "sobol",
        "timeout": 5,
    },
]
WORDS = ["", " ", "age", "arm", "y", "site", "lab", "cutoff", "grid", "ipw", "Choice", "1", "nan"]
WORDS += ["~nobody/x", "\0", "x" * 5000, "/", "rot13", "idna", "age > 1", "Poisson", "options"]
SCALARS = st.one_of(
    st.sampled_from(
        [0, 1, -1, 2, 50, 2**62, 2**70, 0.5, 1e-300, 1e308, -1e308, math.nan, math.inf]
    ),
    st.sampled_from([True, False, datetime.date(2020, 1, 1)]),
    st.sampled_from(WORDS),
    st.text(max_size=6),
)
KEYS = st.sampled_from(WORDS) | st.text(max_size=3)
VALUES = SCALARS | st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
SEEDED = settings(
    max_examples=int(os.environ.get("BAYESDTR_EXAMPLES", 300)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def places(item):
    """Each (container, key) in a spec."""
    keys = item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
    for key in keys:
        yield item, key
        yield from places(item[key])


@st.composite
def mutated_specs(draw):
    spec = copy.deepcopy(draw(st.sampled_from(SPECS)))
    for _ in range(draw(st.sampled_from([1, 1, 1, 2]))):
        everywhere = list(places(spec))
        container, key = everywhere[draw(st.integers(0, 10**6)) % len(everywhere)]
        match draw(st.sampled_from(["replace"] * 4 + ["remove", "rename"])):
            case "remove":
                del container[key]
            case "rename" if isinstance(container, dict):
                container[draw(KEYS)] = container.pop(key)
            case _:
                container[key] = draw(VALUES)
    return spec


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("specs"))
    # The first run's imports raise the recursion limit, which Hypothesis forbids within a test.
    outcome(folder, GRID)
    return folder


def outcome(folder, spec):
    """Jobs that need no emulator are run to the end."""
    try:
        with warnings.catch_warnings(action="ignore", category=bd.BayesDTRWarning):
            job = check(folder, spec).job
            if job.function in ("optimize", "calibrate"):
                return job
            return job.run(random_seed=1, progressbar=False, compute=bd.Compute(cores=1))
    except bd.InputError as error:
        return error


def assert_usable(found):
    if isinstance(found, bd.InputError):
        assert "Traceback" not in str(found)
        assert len(str(found).split()) > 3
    elif isinstance(found, Job):
        assert found.account
    else:
        assert not found.idata.is_empty


@pytest.mark.parametrize("spec", SPECS)
def test_the_specs_to_mutate_are_valid(folder, spec):
    assert not isinstance(found := outcome(folder, spec), bd.InputError), found


@SEEDED
@given(mutated_specs())
def test_a_mutated_spec(folder, spec):
    assert_usable(outcome(folder, spec))


@settings(SEEDED, max_examples=100)
@given(st.integers(0, 400), st.integers(0, 5), st.text("\"'[]{}=.,#\n\\x1", max_size=3))
def test_mutated_text(folder, start, length, insert):
    text = write(folder, GRID).read_text()
    start %= len(text)
    assert_usable(outcome(folder, text[:start] + insert + text[start + length :]))


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("form", ["{}", "I({})", "age + {{{}}}"])
def test_no_text_in_a_spec_is_run(folder, spec, form):
    mark, spec = folder / "ran", copy.deepcopy(spec)
    for container, key in list(places(spec)):
        if isinstance(text := container[key], str) and key != "checkpoint":
            container[key] = form.format(f"open({str(mark)!r}, 'w').close()")
            assert_usable(outcome(folder, spec))
            container[key] = text
    assert not mark.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 1_000_001, "limit is 1,000,000"),
        ("a = " + "[" * 100_000, "nests more than"),
        ("a = " + "[" * 20 + "]" * 20, "nests more than"),
        ("a = " + "{a = " * 50_000, "nests more than"),
        ("a." * 400_000 + "a = 1", "nests more than"),
        ("[" + "a." * 400_000 + "a]", "nests more than"),
        ("'=,#'." * 100_000 + "a = 1", "nests more than"),
        ("a = " + "9" * 100_000, "not valid TOML"),
        ("a = 0x" + "f" * 100_000, "beyond TOML's limit"),
    ],
    ids=range(9),
)
def test_oversized_and_deeply_nested_specs_are_refused(folder, text, message):
    with pytest.raises(bd.InputError, match=message):
        check(folder, text)


def test_the_limit_on_nesting_is_ten_levels(folder):
    assert "a" in read_source(write(folder, "a." * 9 + "a = 1")).content
    with pytest.raises(bd.InputError, match="more than 10 levels"):
        read_source(write(folder, "a." * 10 + "a = 1"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (GRID | {"stages": [STAGE | {"rule": "age + " * 100_000 + "1"}]}, "2,000. Compute part"),
        (GRID | {"grid": 10**12}, "1,000,000"),
        (GRID | {"grid": {name: list(range(101)) for name in "abc"}}, "Give fewer values"),
        (GRID | {"bootstrap": 10**12}, "100,000"),
        (REGIMES | {"bootstrap": {"replicates": 100_000, "paths": 1000}}, "5,000,000"),
        (CALIBRATION | {"sampling": {"draws": 10**12}}, "draws must be"),
    ],
    ids=range(6),
)
def test_too_much_work_is_refused_by_the_check(folder, spec, message):
    with pytest.raises(bd.InputError, match=message):
        check(folder, spec)
