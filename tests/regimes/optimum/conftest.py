import pytest

import bayesdtr as bd
from tests.studies.case_study_tables import DESIGN, PATH_GRID, case_study


@pytest.fixture(scope="session")
def trial():
    return case_study()


@pytest.fixture(scope="session")
def trial_result(trial):
    return bd.optimize(
        trial,
        estimator="ipw",
        design=DESIGN,
        bootstrap=bd.Bootstrap(100, paths=20, path_grid=PATH_GRID),
        random_seed=5,
        progressbar=False,
        compute=bd.Compute(cores=1),
    )
