"""A checkpoint gives the answer of the present code, or is refused and left as it was."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bayesdtr as bd

QUIET = {"random_seed": 1, "progressbar": False}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(folder, call, reason="does not agree with the present code"):
    before = contents(folder)
    with pytest.raises(bd.InputError, match=reason):
        call()
    assert contents(folder) == before


def defined(source, **names):
    """The namespace of a script, which a test can then edit and run again."""
    exec(source, names := {"np": np, **names})
    return names


def calibrate(model, folder, budget=8, **options):
    targets = {"incidence": bd.targets.Binomial(150, n=500)}
    options |= {"sampling": bd.Sampling(draws=100, chains=1), **QUIET}
    compute = bd.Compute(checkpoint=folder)
    return bd.calibrate(
        model, {"p": (0.005, 0.12)}, targets, budget=budget, compute=compute, **options
    )


def incidence(p, years=10):
    return {"incidence": 1 - (1 - p) ** years}


@pytest.mark.parametrize("noise", [0, 0.003])
def test_an_edit_to_a_file_that_the_model_reads_is_refused(tmp_path, noise, caplog):
    years, unseeded = tmp_path / "years.txt", np.random.default_rng(0)

    def model(p):
        return incidence(p, int(years.read_text()))["incidence"] + unseeded.normal(0, noise)

    years.write_text("10")
    calibrate(model, folder := tmp_path / "runs")
    years.write_text("5")
    assert_refused(folder, lambda: calibrate(model, folder), "now gives another 'incidence'")
    years.write_text("10")
    said = f"Reused 8 runs from the checkpoint {folder}."
    assert said in calibrate(model, folder, budget=9).notices
    assert caplog.messages[1:] == [said]


MODEL = """
CAP = 1
def capped(p):
    return min(p, CAP)
def model(p):
    calls.append(p)
    return 1 - (1 - capped(p)) ** 10
"""


@pytest.mark.parametrize("edit", [("CAP = 1", "CAP = 0.08"), ("p, CAP", "p, CAP, 0.08")])
def test_an_edit_far_from_the_best_fit_is_refused(tmp_path, edit):
    calibrate(defined(MODEL, calls=[])["model"], tmp_path)
    edited = defined(MODEL.replace(*edit), calls=[])["model"]
    assert_refused(tmp_path, lambda: calibrate(edited, tmp_path))


def test_an_edit_that_changes_no_output_is_checked_once(tmp_path):
    def runs_made(source):
        calibrate(defined(source, calls=(calls := []))["model"], tmp_path)
        return len(calls)

    commented, harmless = f"# A cohort\n{MODEL}", MODEL.replace("CAP = 1", "CAP = 2")
    assert [runs_made(x) for x in (MODEL, commented, harmless, harmless)] == [8, 1, 8, 1]


def test_a_timestamp_is_named_and_the_way_out_keeps_the_runs(tmp_path):
    stamped = "def incidence(p): return plain(p) | {'finished': clock.pop()}"
    model = defined(stamped, plain=incidence, clock=(clock := list(range(8))))["incidence"]
    first = calibrate(model, tmp_path)
    clock += range(1000, 1020)
    assert_refused(tmp_path, lambda: calibrate(model, tmp_path), "'finished'.* no longer returns")
    resumed = calibrate(incidence, tmp_path)
    assert f"Reused 8 runs from the checkpoint {tmp_path}." in resumed.notices
    assert resumed.best == first.best
    assert set(first.decision_outputs) - set(resumed.decision_outputs) == {"finished"}


def test_an_edit_to_part_of_a_programs_script_is_refused(tmp_path):
    script, folder = tmp_path / "model.py", tmp_path / "runs"
    text = "import sys; print('incidence =', 1 - (1 - min(float(sys.argv[1]), CAP)) ** 10)"
    program = [sys.executable, "-I", "-S", script, "{p}"]
    script.write_text(text.replace("CAP", "1"))
    calibrate(bd.Program(program), folder)
    script.write_text(text.replace("CAP", "0.08"))
    assert_refused(folder, lambda: calibrate(bd.Program(program), folder))


@pytest.mark.parametrize("error", [OSError(28, "No space"), MemoryError(), RuntimeError("licence")])
def test_failures_that_have_passed_leave_no_trace(tmp_path, error):
    calls = []

    def model(p):
        calls.append(p)
        if 3 <= len(calls) <= 10:
            raise error
        return incidence(p)

    assert (calibrate(model, tmp_path, budget=10).runs["error"] != "").sum() == 8
    resumed = calibrate(model, tmp_path, budget=10)
    assert len(calls) == 10 + 1 + 8
    assert resumed.runs["p"].equals(calibrate(incidence, None, budget=10).runs["p"])


def test_runs_that_followed_a_failure_are_kept_and_lasting_failures_are_tried_once(tmp_path):
    calls = []

    def model(p):
        calls.append(p)
        if len(calls) == 5:
            raise OSError(28, "No space left on device")
        if p > 0.08:
            raise ValueError(f"{p} is too high")
        return incidence(p)

    design = [[0.02], [0.09], [0.1], [0.11], [0.03], [0.05]]
    first = calibrate(model, tmp_path, design=design).runs
    resumed = calibrate(model, tmp_path, design=design).runs
    assert calls[9:] == [0.09, 0.03]
    assert resumed["p"].equals(first["p"])
    assert list(resumed.index[resumed["error"] != ""]) == [1, 2, 3]


def test_stored_runs_are_taken_in_wherever_they_were_made(tmp_path):
    calibrate(incidence, tmp_path)
    with np.load(tmp_path / "5-6.npz") as stored:
        moved = dict(stored) | {"point": [0.1], "output_0": incidence(0.1)["incidence"]}
    np.savez(tmp_path / "5-6.npz", **moved)
    assert calibrate(incidence, tmp_path, budget=10).runs.loc[5, "p"] == 0.1


def test_a_folder_in_use_is_refused_and_then_free(tmp_path):
    started, proceed = Event(), Event()

    def model(p):
        started.set()
        proceed.wait(60)
        return incidence(p)

    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(calibrate, model, tmp_path)
        started.wait(60)
        try:
            assert_refused(tmp_path, lambda: calibrate(incidence, tmp_path), "Another analysis")
        finally:
            proceed.set()
    assert calibrate(model, tmp_path).best == first.result().best


def patients(n, rng):
    x, z = rng.uniform(-1, 1, n), rng.integers(2, size=n)
    return pd.DataFrame({"x": x, "z": z, "y": z * x + rng.normal(0, 0.5, n)})


DATA = patients(300, np.random.default_rng(0))


def study_of(rule="x > cut", data=DATA, **models):
    stage = bd.Stage("z", rule=rule, propensity="1", **models)
    return bd.Study(data, "y", [stage], {"cut": (-1, 1)})


def mechanism_of(rule, simulate=patients):
    return bd.Mechanism(
        simulate=simulate, study=lambda data: study_of(rule, data), comparator_values={},
        true_value=lambda cut: (1 - cut**2) / 4, optimal_value=0.25,
    )  # fmt: skip


SEARCH = {"emulator": bd.Emulator(inference="map"), "steps": 1, "bootstrap": bd.Bootstrap(2, 5)}
ANALYSES = {
    "optimize": lambda rule, **rest: bd.optimize(study_of(rule), **SEARCH, **rest),
    "grid": lambda rule, **rest: bd.grid_search(study_of(rule), 11, bootstrap=4, **rest),
    "msm": lambda rule, **rest: bd.fit_msm(
        study_of(rule), "cut + I(cut**2)", 11, bootstrap=4, **rest
    ),
    "evaluate": lambda rule, **rest: bd.evaluate(study_of(rule), {"cut": 0}, bootstrap=4, **rest),
    "budgets": lambda rule, **rest: bd.budget_curve(
        study_of(rule), bd.ArmShare(1), [0.6], grid=11, bootstrap=4, **rest
    ),
    "simulation": lambda rule, **rest: bd.simulate_study(
        mechanism_of(rule), bd.grid_search, grid=11, bootstrap=0, n=300, data_sets=2, **rest
    ),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_a_rule_that_now_treats_a_few_patients_otherwise_is_refused(tmp_path, name, caplog):
    limit = {"x": 1}

    def run():
        compute = bd.Compute(cores=1, checkpoint=tmp_path)
        ANALYSES[name](lambda x, cut: 1 * ((x > cut) & (x < limit["x"])), compute=compute, **QUIET)

    run()
    assert not caplog.messages
    run()
    [said] = caplog.messages
    assert said.startswith(("Reused 2 ", "Reused 4 replicates"))
    assert str(tmp_path) in said
    limit["x"] = 0.95
    assert_refused(tmp_path, run)


def test_a_larger_budget_resumes_without_a_seed_and_adds_nothing_to_a_refused_folder(tmp_path):
    def run(rule, budgets, **options):
        options |= {"compute": bd.Compute(cores=1, checkpoint=tmp_path), "grid": 11, "bootstrap": 4}
        return bd.budget_curve(study_of(rule), bd.ArmShare(1), budgets, **options)

    run("x > cut", [0.5], random_seed=3)
    assert_refused(tmp_path, lambda: run("x < cut", [0.5, 0.7]), "differs in study")
    assert run("x > cut", [0.5, 0.7]).about("settings")["random_seed"] == 3


def test_an_edit_that_spares_the_first_data_set_is_refused(tmp_path):
    def run(simulate):
        compute = bd.Compute(cores=1, checkpoint=tmp_path)
        options = {"grid": 11, "bootstrap": 0, "n": 100, "data_sets": 4, "compute": compute}
        bd.simulate_study(mechanism_of("x > cut", simulate), bd.grid_search, **options, **QUIET)

    first = []
    run(lambda n, rng: first.append(data := patients(n, rng)) or data)

    def edited(n, rng):
        data = patients(n, rng)
        return data if data.equals(first[0]) else data.assign(y=-data["y"])

    assert_refused(tmp_path, lambda: run(edited), "data set 1 comes out differently")


def test_a_full_disk_is_not_stored_as_a_refused_data_set(tmp_path):
    def rule(x, cut):
        if (tmp_path / "runs" / "0-1.npz").exists() and not (tmp_path / "freed").exists():
            raise OSError(28, "No space left on device")
        return 1 * (x > cut)

    compute = bd.Compute(cores=1, checkpoint=tmp_path / "runs")
    with pytest.raises((bd.InputError, OSError), match="No space"):
        ANALYSES["simulation"](rule, compute=compute, **QUIET)
    (tmp_path / "freed").touch()
    assert (ANALYSES["simulation"](rule, compute=compute, **QUIET).dataset["refusal"] == "").all()


def with_learner(folder, power):
    learner = make_pipeline(FunctionTransformer(lambda x: x**power), LinearRegression())
    study = study_of(outcome_model=bd.Learner(learner, ["x"]))
    compute = bd.Compute(cores=1, checkpoint=folder)
    return bd.evaluate(study, {"cut": 0}, bootstrap=4, compute=compute, **QUIET)


def test_a_learner_whose_repr_holds_an_address_resumes_in_another_process(tmp_path, pytestconfig):
    with_learner(tmp_path, 1)
    script = f"from tests.runtime.test_checkpoints import *; with_learner({str(tmp_path)!r}, 1)"
    options = {"cwd": pytestconfig.rootpath, "env": os.environ | {"PYTHONHASHSEED": "7"}}
    again = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, **options
    )
    assert again.stderr == f"Reused 4 replicates from the checkpoint {tmp_path}.\n"
    assert_refused(tmp_path, lambda: with_learner(tmp_path, 3))


def test_an_edited_estimator_or_second_outcome_is_refused(tmp_path):
    scale = {"y": 1, "cost": 1}

    def estimator(study, regime, weights):
        data = study.data
        follows = weights * ((data["x"] > regime["cut"]) == data["z"])
        return scale["y"] * np.average(data["y"], weights=follows)

    def run(folder, data=DATA, **options):
        options |= {"compute": bd.Compute(cores=1, checkpoint=tmp_path / folder), **QUIET}
        bd.grid_search(study_of(data=data), 5, bootstrap=4, **options)

    run("estimator", estimator=estimator)
    scale["y"] = 1.001
    assert_refused(tmp_path, lambda: run("estimator", estimator=estimator))
    costly, limit = DATA.assign(cost=DATA["z"] + DATA["x"]), bd.SecondOutcome("cost", at_most=0.8)
    run("cost", costly, constraints=limit)
    dearer = costly.assign(cost=costly["cost"] * 1.1)
    assert_refused(tmp_path, lambda: run("cost", dearer, constraints=limit), "differs in data")


def test_replicates_of_an_earlier_method_are_refused(tmp_path):
    def run():
        ANALYSES["evaluate"]("x > cut", compute=bd.Compute(checkpoint=tmp_path), **QUIET)

    run()
    with np.load(tmp_path / "0-4.npz") as stored:
        np.savez(tmp_path / "0-4.npz", **dict(stored) | {"value": stored["value"] + 1e-4})
    assert_refused(tmp_path, run, "bayesdtr's method")


def test_the_command_line_says_what_it_reuses_and_refuses_an_edited_helper(tmp_path):
    (tmp_path / "cohort.py").write_text("YEARS = 10\n")
    (tmp_path / "model.py").write_text(
        "import cohort\ndef f(p): return 1 - (1 - p) ** cohort.YEARS"
    )
    (tmp_path / "spec.toml").write_text(
        'model = "model.py:f"\nbudget = 6\nparameters.p = [0.005, 0.12]\nsampling.draws = 100\n'
        'targets.y = { kind = "Binomial", events = 150, n = 500 }'
    )

    def run():
        flags = ["--checkpoint=kept", "--overwrite", "--no-progress"]
        command = [sys.executable, "-B", "-m", "bayesdtr", "run", "spec.toml", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    run()
    assert run() == f"Reused 6 runs from the checkpoint {tmp_path / 'kept'}.\n"
    (tmp_path / "cohort.py").write_text("YEARS = 5\n")
    assert "does not agree with the present code" in run()
