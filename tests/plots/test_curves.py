import pytest

import bayesdtr as bd


@pytest.fixture(scope="module")
def study():
    stage = bd.Stage("treated", rule="marker < threshold", propensity="marker", censoring="marker")
    return bd.Study(
        bd.datasets.when_to_start(800),
        bd.Event("died", periods=12, competing="transplant"),
        bd.Repeated(stage, absorbing=1),
        {"threshold": (14, 19)},
        id="patient",
        time="month",
        labels={"died": "death", "treated": {0: "wait", 1: "start"}, "marker": "CD4 count"},
    )


def ends(result):
    return {
        line.get_label(): line.get_ydata()[-1] for line in bd.plots.curves(result).axes[0].lines
    }


def test_a_recommendations_curve_ends_at_its_corrected_value(study):
    result = bd.grid_search(study, 11, estimator="ipw", bootstrap=40, random_seed=1)
    value = result.summary().loc["value", "median"]
    assert ends(result)["recommended"] == pytest.approx(value, rel=0.01)
    assert value != pytest.approx(result.about("estimate"), rel=0.05)


def test_plots_and_reports_use_the_labels(study, tmp_path):
    bd.grid_search(study, 3, estimator="ipw", bootstrap=10, random_seed=1).save(tmp_path / "a.nc")
    result = bd.load(tmp_path / "a.nc")
    assert "Risk of death by period 12 under this regime" in repr(result)
    assert "always wait" in ends(result)
    assert "death" in bd.plots.curves(result).axes[0].get_ylabel()
    assert bd.plots.overlap(study).axes[0].get_xlabel() == "Probability of start"
    plots = {"gains": "always wait", "values": "always wait", "balance": "CD4 count"}
    for plot, label in plots.items():
        [ax] = getattr(bd.plots, plot)(result).axes
        assert label in [tick.get_text() for tick in ax.get_yticklabels()]


def test_a_survival_outcome_and_subgroups_use_the_labels():
    study = bd.Study(
        bd.datasets.actg175().query("arms in (1, 2)"),
        bd.Survival("days", event="cens", horizon=700, measure="risk"),
        bd.Stage("arms", rule="2 if wtkg > cut else 1", propensity="gender"),
        {"cut": (50, 100)},
        labels={"cens": "AIDS", "days": "time", "gender": {0: "women", 1: "men"}},
        units={"days": "days"},
    )
    result = bd.evaluate(study, {"cut": 75}, by="gender", estimator="ipw", bootstrap=10)
    tables = bd.report_tables(result)
    assert "Risk of AIDS by time = 700 days under each regime (lower is better)" in tables
    assert list(tables["Within subgroups (95% intervals)"].index) == [
        "gender: women",
        "gender: men",
    ]


def test_without_replicates_it_ends_at_the_estimate(study):
    result = bd.grid_search(study, 11, estimator="ipw", bootstrap=0)
    assert ends(result)["recommended"] == pytest.approx(result.about("estimate"))
