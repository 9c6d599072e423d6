"""Public data that ship with the package; README.md in this folder gives sources and licences."""

from importlib.resources import files

import pandas as pd


def actg175() -> pd.DataFrame:
    """The 2,139 patients of AIDS Clinical Trials Group Study 175 (Hammer et al., 1996).

    `arms` is 0 for zidovudine, 1 for zidovudine with didanosine, 2 for zidovudine with zalcitabine
    and 3 for didanosine. `cd40` and `cd420` are CD4 counts at baseline and at 20 weeks. Only
    `cd496`, the count at 96 weeks, has missing values.
    """
    with (files(__name__) / "actg175.csv").open("rb") as table:
        return pd.read_csv(table)
