"""One annual probability of disease, fitted to a ten-year cumulative incidence of 30%."""

from bayesdtr.calibration import targets
from models.disease.case import Case


def incidence(p: float) -> dict[str, float]:
    return {"incidence": 100 * (1 - (1 - p) ** 10)}


INCIDENCE = Case(
    model=incidence,
    parameters={"p": (0.01, 0.06)},
    targets={"incidence": targets.Distance(30, metric="absolute")},
    truth={"p": 1 - 0.7**0.1},
)
