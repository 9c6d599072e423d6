"""How much one figure shows. The report keeps to these without importing Matplotlib."""

import pandas as pd

MOST_ROWS = 100
MOST_PANELS = 36
MOST_PAIRED = 8
MOST_CURVES = 10  # as many as there are colours


def most_used(inclusion: pd.DataFrame, count: int) -> pd.DataFrame:
    """Each stage's first `count` candidates, and any others in the recommended rule."""
    return inclusion[(inclusion.groupby("stage").cumcount() < count) | inclusion["recommended"]]
