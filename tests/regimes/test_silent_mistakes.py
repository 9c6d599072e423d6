"""Slips that would give a plausible wrong answer if nothing caught them."""

import numpy as np
import pandas as pd
import pytest

import bayesdtr as bd

EVEN = bd.Known({"A": 0.5, "B": 0.5})


@pytest.fixture
def smart():
    rng, n = np.random.default_rng(0), 600
    data = pd.DataFrame({"age": rng.normal(size=n), "a1": rng.choice(["A", "B"], n)})
    data["resp"] = rng.random(n) < 0.4
    data["a2"] = pd.Series(rng.choice(["A", "B"], n)).mask(data["resp"])
    return data.assign(y=rng.normal(size=n), site=np.arange(n) // 100)


def two_stages(data, **first):
    stages = [
        bd.Stage("a1", **{"rule": "'A'", "propensity": EVEN, "covariates": ["age"]} | first),
        bd.Stage("a2", rule="'B'", propensity=EVEN, eligible="not resp"),
    ]
    return bd.Study(data, "y", stages)


def test_known_probabilities_that_the_arms_contradict_are_noticed(smart):
    wrong = two_stages(smart, propensity=bd.Known({"A": 0.2, "B": 0.8}))
    assert "probabilities expect 20%" in wrong.estimate().attrs["notices"][0]
    assert not two_stages(smart).estimate().attrs["notices"]


def test_a_few_randomized_clusters_may_be_unbalanced(smart):
    smart["a1"] = np.where(smart["site"] < 5, "A", "B")
    study = bd.Study(smart, "y", bd.Stage("a1", rule="'A'", propensity=EVEN), cluster="site")
    assert not any("expect" in notice for notice in study.estimate().attrs["notices"])


@pytest.mark.parametrize("first", [{"propensity": "age + resp"}, {"rule": "'B' if resp else 'A'"}])
def test_a_response_that_decides_eligibility_cannot_be_used_before_it(smart, first):
    with pytest.raises(bd.InputError, match="'resp', which decides who is eligible"):
        two_stages(smart, **first)
    assert two_stages(smart, **first, covariates=["age", "resp"]).n_patients == 600


@pytest.mark.parametrize("slip", ["a", "A "])
def test_arms_that_differ_only_in_case_or_spacing_are_refused(smart, slip):
    smart.loc[3, "a1"] = slip
    with pytest.raises(bd.InputError, match="only in case or spacing"):
        two_stages(smart, propensity="1")


def test_advice_refuses_a_history_that_it_would_overlook(smart):
    with pytest.raises(bd.InputError, match="Rename it 'a1'"):
        two_stages(smart).policy.next_treatment(
            pd.DataFrame({"A1": ["A"], "resp": [0]}), np.empty((1, 0))
        )
    visits = pd.DataFrame({"id": np.repeat(range(300), 2), "visit": [0, 8] * 300, "a": smart["a1"]})
    visits["y"] = visits["id"] % 7
    long = bd.Study(
        visits, "y", [bd.Stage("a", rule="'A'", propensity=EVEN)] * 2, id="id", time="visit"
    )
    with pytest.raises(bd.InputError, match="no row for visit 0"):
        long.policy.next_treatment(pd.DataFrame({"id": [1], "visit": [8]}), np.empty((1, 0)))
