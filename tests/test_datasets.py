import hashlib
from importlib.resources import files

import pandas as pd

from bayesdtr import datasets
from bayesdtr.tables import read_table


def test_actg175_has_the_trials_patients():
    trial = datasets.actg175()
    assert trial.shape == (2139, 27)
    assert trial["pidnum"].is_unique
    assert trial["arms"].value_counts().to_dict() == {0: 532, 1: 522, 2: 524, 3: 561}
    assert trial.columns[trial.isna().any()].to_list() == ["cd496"]
    assert trial["cd496"].notna().equals(trial["r"] == 1)


def test_actg175_is_unaltered():
    # The digest is that of the same numbers read from BART's ACTG175.rda.
    numbers = datasets.actg175().fillna(-1).to_numpy("<f8")
    digest = hashlib.sha256(numbers.tobytes()).hexdigest()
    assert digest == "e22def40288785d078f1330d42a91d58373e32892ebd9f366e3b29633427d3ce"


def test_read_table_agrees_with_pandas_on_actg175():
    pd.testing.assert_frame_equal(read_table(files(datasets) / "actg175.csv"), datasets.actg175())


def test_the_glossary_and_the_licence_ship_with_the_table():
    readme = (files(datasets) / "README.md").read_text("utf-8")
    assert [name for name in datasets.actg175() if f"`{name}`" not in readme] == []
    assert "Version 2, June 1991" in (files(datasets) / "GPL-2.txt").read_text("utf-8")
