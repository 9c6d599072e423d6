import numpy as np
import pandas as pd
import pytest

import bayesdtr as bd
from tests.tables.test_formats import WRITERS

NUMBERS = ["age", "weight", "ill", "y"]


def patients(n=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"P{i}" for i in range(n)],
            "arm": rng.choice(["A", "B"], n),
            "age": rng.integers(20, 80, n),
            "weight": rng.normal(75, 12, n).round(1),
            "ill": rng.integers(2, size=n),
            "y": rng.normal(1, 2, n).round(2),
        }
    )


def summary(table, label, statistic, decimals=10):
    return pd.DataFrame([{"id": label, **table[NUMBERS].agg(statistic).round(decimals)}])


@pytest.fixture
def load(tmp_path):
    def load(*parts, **given):
        pd.concat(parts).to_csv(tmp_path / "trial.csv", index=False)
        return bd.read_table(tmp_path / "trial.csv", **given)

    return load


@pytest.mark.parametrize("n", [5, 60, 6000])
@pytest.mark.parametrize("decimals", [1, 10])
@pytest.mark.parametrize(
    "statistics",
    [
        ["sum"],
        ["mean"],
        ["count"],
        ["std"],
        ["sum", "mean"],
        ["count", "mean", "std", "min", "max"],
    ],
)
def test_summaries_below_the_table_in_any_language(load, n, decimals, statistics):
    table = patients(n)
    below = [summary(table, f"合計{'*' * k}", x, decimals) for k, x in enumerate(statistics)]
    with pytest.raises(bd.InputError, match=rf"summary.*last_row={n + 1}\."):
        load(table, *below)
    assert len(load(table, *below, last_row=n + 1)) == n


@pytest.mark.parametrize("statistic", ["sum", "mean"])
@pytest.mark.parametrize("columns", [NUMBERS, ["y"], ["arm", "ill", "y"]])
def test_a_summary_with_no_label(load, statistic, columns):
    table = patients()
    with pytest.raises(bd.InputError, match="last_row=61"):
        load(table[columns], summary(table, "", statistic).filter(columns), separator=",")


def test_totals_of_digits_that_the_file_does_not_show(load):
    table = patients().assign(y=np.random.default_rng(1).normal(5, 2, 60))
    with pytest.raises(bd.InputError, match="last_row=61"):
        load(table.round(1), summary(table, "Summe", "sum", 0))


def test_totals_above_the_patients_and_subtotals_among_them(load):
    table = patients()
    with pytest.raises(bd.InputError, match="Row 2 holds the totals"):
        load(table[:0], summary(table, "Totaal", "sum"), table)
    with pytest.raises(bd.InputError, match=r"Row 22 holds the totals.*like it\.$"):
        load(table[:20], summary(table[:20], "Site 1", "sum"), table[20:])


@pytest.mark.parametrize("suffix", WRITERS)
def test_totals_in_every_format(tmp_path, suffix):
    table, path = patients(), tmp_path / f"trial{suffix}"
    whole = pd.concat([table, summary(table, "Yhteensa", "sum").assign(arm="-")], ignore_index=True)
    WRITERS[suffix](whole.rename(columns={"age": "cd4"}), path)
    last = 61 if suffix == ".xlsx" else 60
    with pytest.raises(bd.InputError, match=f"last_row={last}"):
        bd.read_table(path)
    assert bd.read_table(path, last_row=last)["cd4"].to_list() == table["age"].to_list()


def test_a_patient_who_looks_like_a_summary_can_be_vouched_for(load):
    table = pd.DataFrame({"id": list("abcd"), "cost": [1203, 2410, 1777, 5390]})
    with pytest.raises(bd.InputError, match="last_row=4"):
        load(table)
    assert len(load(table, last_row=5)) == 4


def test_totals_above_a_note_are_still_found(load):
    parts = patients(), summary(patients(), "Total", "sum"), pd.DataFrame({"id": ["Source: us"]})
    with pytest.raises(bd.InputError, match="last_row=61"):
        load(*parts, last_row=62)


@pytest.mark.parametrize("n", [3, 4, 5, 7, 12])
def test_small_tables_raise_no_false_alarm(load, n):
    steps = pd.DataFrame({f"x{k}": k * np.arange(1, n + 1) for k in (1, 2.5, 10, 100, 1000)})
    for table in [steps, steps - steps.iloc[0], *(patients(n, seed) for seed in range(10))]:
        assert len(load(table)) == n


def test_patients_who_resemble_summaries_are_kept(load):
    table = patients()
    imputed = summary(table, "P60", "mean").assign(arm="A", y=3.17)
    assert len(load(table, imputed)) == 61
    assert len(load(table.loc[table.index.repeat(6)])) == 360
    assert len(load(table.replace("P59", "Total knee"))) == 60


@pytest.mark.parametrize("n", [60, 6000])
def test_a_lone_row_of_medians(load, n):
    table = patients(n).assign(y=lambda t: np.exp(t["y"]).round(2))
    with pytest.raises(bd.InputError, match=rf"summary.*last_row={n + 1}\."):
        load(table, summary(table, "Médiane", "median"))


def test_the_advice_drops_no_patient_unsaid(load):
    table = patients()
    with pytest.raises(bd.InputError, match=r"as in last_row=61\. It does not count rows \[61\]"):
        load(table, summary(table[:59], "Total", "sum"))
    with pytest.raises(bd.InputError, match=r"last_row=60\. That also leaves out rows \[62\]"):
        load(table[:59], summary(table[:59], "Total", "sum"), table[59:])


@pytest.mark.parametrize("n", [60, 6000])
def test_a_total_that_misses_some_patients(load, n):
    table = patients(n)
    stale = summary(table.drop([4, 20, 33]), "P0", "sum").assign(arm="A")
    with pytest.raises(bd.InputError, match=rf"as in last_row={n + 1}\."):
        load(table, stale)
    with pytest.raises(bd.InputError, match="Row 2 holds the totals"):
        load(table[:0], stale, table)


@pytest.mark.parametrize("n", [60, 6000])
@pytest.mark.parametrize("statistics", [["min", "max"], ["max", "min"], ["max"]])
def test_rows_of_extremes(load, n, statistics):
    table = patients(n)
    with pytest.raises(bd.InputError, match=rf"as in last_row={n + 1}\."):
        load(table, *(summary(table, x, x) for x in statistics))


def test_the_corners_of_a_grid_are_patients(load):
    grid = pd.MultiIndex.from_product([range(25)] * 3, names=list("abc")).to_frame()
    assert len(load(grid)) == 25**3


def test_extremes_of_which_one_patient_holds_the_greatest(load):
    table = patients()
    table.loc[7, ["age", "weight", "y"]] = 95, 140, 9
    with pytest.raises(bd.InputError, match=r"as in last_row=61\."):
        load(table, summary(table, "Max", "max"), summary(table, "Min", "min"))


def test_a_count_below_a_column_of_labels_is_the_cell_that_is_blamed(load):
    with pytest.raises(bd.InputError, match=r"Row 62, column 'arm': '60' is a number among text"):
        load(patients(), patients().count().to_frame().T, columns=["arm", "y"])
