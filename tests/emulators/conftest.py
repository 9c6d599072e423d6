import numpy as np
import pandas as pd
import pytest

import bayesdtr as bd


@pytest.fixture(scope="session")
def sample():
    """A noisy smooth surface in awkward units."""
    rng = np.random.default_rng(0)
    points = pd.DataFrame({"dose": rng.uniform(50, 100, 30), "count": rng.uniform(200, 600, 30)})
    values = 400 + 10 * np.sin(points.dose / 12) + 8 * np.cos(points["count"] / 100)
    return points, (values + rng.normal(0, 1.5, 30)).to_numpy()


@pytest.fixture(scope="session")
def new_points():
    rng = np.random.default_rng(1)
    return pd.DataFrame({"dose": rng.uniform(45, 105, 12), "count": rng.uniform(150, 650, 12)})


@pytest.fixture(scope="session")
def map_fit(sample):
    return bd.Emulator(inference="map").fit(*sample)


@pytest.fixture(scope="session")
def nuts_fit(sample):
    return bd.Emulator().fit(*sample, random_seed=1)
