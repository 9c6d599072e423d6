"""A catalytic model of an endemic infection whose antibodies wane; infection.toml calibrates it."""

import numpy as np

AGES = np.array([1, 2, 5, 10, 20, 40])
LIFESPAN = 70


def infection(force: float, waning: float) -> dict:
    """Both rates are per year: of infection while seronegative, and of turning seronegative."""
    total = force + waning
    plateau = force / total
    years_seropositive = plateau * (LIFESPAN + np.expm1(-total * LIFESPAN) / total)
    return {
        "seroprevalence": -plateau * np.expm1(-total * AGES),
        "lifetime_infections": force * (LIFESPAN - years_seropositive),
    }
