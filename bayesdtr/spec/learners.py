"""The scikit-learn estimators that a spec may name. Its text never chooses what is imported."""

from importlib import import_module
from typing import Any

import bayesdtr as bd
from bayesdtr.runtime.errors import InputError, require_option, suggest

_KINDS = ("Classifier", "Regressor")
_ENSEMBLES = ("GradientBoosting", "HistGradientBoosting", "RandomForest", "ExtraTrees")
_LINEAR = ("LogisticRegression", "LinearRegression", "RidgeCV", "LassoCV", "ElasticNetCV")
LEARNERS = {
    **{family + kind: "sklearn.ensemble" for family in _ENSEMBLES for kind in _KINDS},
    **{f"DecisionTree{kind}": "sklearn.tree" for kind in _KINDS},
    **dict.fromkeys(_LINEAR, "sklearn.linear_model"),
}


def build_learner(name: str, settings: dict[str, Any], inputs: list[str] | None) -> "bd.Learner":
    require_option("learner", name, LEARNERS)
    try:
        estimator = getattr(import_module(LEARNERS[name]), name)()
    except ImportError:
        raise InputError(f"{name} needs scikit-learn: pip install scikit-learn.") from None
    for key in settings:
        if key not in (known := estimator.get_params()):
            raise InputError(f"{name} has no setting {key!r}. {suggest(key, known)}")
    return bd.Learner(estimator.set_params(**settings), inputs)
