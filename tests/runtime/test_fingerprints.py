"""Each kind of edit changes a fingerprint, and nothing else does."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import bayesdtr as bd
from bayesdtr.runtime.user_code.fingerprints import code_fingerprint

HELPER = "def rate(p):\n    return p * 1.5\n"
SCRIPT = """
import functools, numba, numpy as np
import edited_helper

AGES, CALLS, count = np.array([40, 50]), [], 0

@numba.njit
def compiled(p):
    return p + 2.5

@functools.cache
def cached(p):
    return p + 3.5

class Base:
    @property
    def cost(self):
        return 4.5

class Cohort(Base):
    def __call__(self, p, years, discount=0.03):
        "Run the cohort."
        global count
        count += 1
        CALLS.append(p)
        if "a" in {"a", "b", "c"}:
            return edited_helper.rate(p) + cached(p) + STEPS["first"](p) + AGES + self.cost
        return compiled(p)

STEPS = {"first": lambda p: p + 5.5}
model = functools.partial(Cohort(), years=10)
"""


def model_of(script, helper, folder, monkeypatch):
    (folder / "edited_helper.py").write_text(helper)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    exec(script, names := {"__name__": "__main__"})
    del sys.modules["edited_helper"]
    return names["model"]


@pytest.mark.parametrize("number", ["1.5", "2.5", "3.5", "4.5", "5.5", "50", "0.03", "10"])
def test_an_edit_anywhere_shows(number, tmp_path, monkeypatch):
    before = code_fingerprint(model_of(SCRIPT, HELPER, tmp_path, monkeypatch))
    edited = (text.replace(number, "77") for text in (SCRIPT, HELPER))
    assert code_fingerprint(model_of(*edited, tmp_path, monkeypatch)) != before


def test_running_commenting_and_another_process_change_nothing(tmp_path, monkeypatch):
    before = code_fingerprint(model := model_of(SCRIPT, HELPER, tmp_path, monkeypatch))
    model(0.1)
    assert code_fingerprint(model) == before
    script = SCRIPT.replace('"Run the cohort."', '"Follow it."\n        # for life') + (
        "from bayesdtr.runtime.user_code.fingerprints import *; print(code_fingerprint(model))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "3"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert printed.decode().strip() == before


class Prices:
    def __init__(self):
        self.extra = 0


@pytest.mark.parametrize(
    "edit",
    [
        lambda held: held["prices"].update(extra=500),
        lambda held: held["prices"].update(fee=500),
        lambda held: held["table"].replace(0, 500, inplace=True),
        lambda held: held["listed"].append(500),
        lambda held: setattr(held["own"], "extra", 500),
        lambda held: setattr(held["plain"], "extra", 500),
    ],
)
def test_edited_data_show_but_counts_and_logs_do_not(edit, tmp_path):
    held = {"calls": 0, "prices": {"extra": 0}, "table": pd.DataFrame({"extra": [0]})}
    held |= {"listed": [0], "own": Prices(), "plain": SimpleNamespace(extra=0)}
    log = []

    def model(p):
        held["calls"] += 1
        log.append(p)
        extra = sum([*held["prices"].values(), *held["table"]["extra"], *held["listed"]])
        return {"y": p, "cost": p + (extra + held["own"].extra + held["plain"].extra) * (p > 0.6)}

    resumed(model, tmp_path)
    log.clear()
    resumed(model, tmp_path)
    assert len(log) == 1
    edit(held)
    with pytest.raises(bd.InputError, match="another 'cost'"):
        resumed(model, tmp_path)


def resumed(model, folder):
    return bd.calibrate(
        model,
        {"p": (0, 1)},
        {"y": bd.targets.Normal(0.2, se=0.05)},
        budget=6,
        sampling=bd.Sampling(draws=100, chains=1),
        compute=bd.Compute(cores=1, checkpoint=folder / "runs"),
        random_seed=1,
        progressbar=False,
    )


@pytest.mark.parametrize("edit", ["built name", "folder", "variable", "switch", "text"])
def test_an_edited_input_shows_though_the_best_run_is_the_same(edit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tariffs").mkdir()
    files = {"built name": tmp_path / "fee_2027.txt", "folder": tmp_path / "tariffs" / "1.txt"}
    for file in [*files.values(), notes := tmp_path / "notes.txt", log := tmp_path / "log.txt"]:
        file.write_text("0")
    year, switch, text = 2027, False, ""

    def model(p):
        with open("log.txt", "a") as file:
            file.write("+")
        fees = [Path(f"fee_{year}.txt"), *Path("tariffs").iterdir()]
        extra = sum(int(x.read_text()) for x in fees) + int(os.environ.get("SURCHARGE", "0"))
        return {"y": p, "cost": p + (extra + switch + len(text)) * (p > 0.6)}

    resumed(model, tmp_path)
    notes.write_text("Never read.")
    resumed(model, tmp_path)
    assert log.read_text().count("+") == 6 + 1
    if edit in files:
        files[edit].write_text("500")
    elif edit == "variable":
        monkeypatch.setenv("SURCHARGE", "500")
    switch, text = edit == "switch", "high" * (edit == "text")
    with pytest.raises(bd.InputError, match="another 'cost'"):
        resumed(model, tmp_path)


@pytest.mark.parametrize("edited", ["lib/costs.sh", "unit prices.txt"])
def test_an_edit_to_what_a_script_sources_shows(edited, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "unit prices.txt").write_text("10")
    (tmp_path / "lib" / "costs.sh").write_text('extra=10$(cat "unit prices.txt")')
    (tmp_path / "model.sh").write_text(
        ". ./lib/costs.sh; echo y = $1\n"
        "case $1 in 0.[6-9]*) echo cost = $extra;; *) echo cost = 1;; esac"
    )
    program = bd.Program(["sh", "model.sh", "{p}"], cwd=tmp_path)
    resumed(program, tmp_path)
    (tmp_path / edited).write_text((tmp_path / edited).read_text().replace("10", "20"))
    with pytest.raises(bd.InputError, match="another 'cost'"):
        resumed(program, tmp_path)


def test_another_release_changes_the_fingerprint():
    assert code_fingerprint(b"0.1.0") != code_fingerprint(b"0.2.0")
