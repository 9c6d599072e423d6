"""Optuna's GPSampler with its defaults, on one thread."""

import optuna
import torch

torch.set_num_threads(1)
optuna.logging.set_verbosity(optuna.logging.ERROR)


def optuna_search(function, parameters, budget, seed, direction, design=()):
    start = {"n_startup_trials": len(design)} if design else {}
    study = optuna.create_study(
        sampler=optuna.samplers.GPSampler(seed=seed, **start), direction=direction
    )
    for point in design:
        study.enqueue_trial(point)
    study.optimize(
        lambda trial: function(**{k: trial.suggest_float(k, *v) for k, v in parameters.items()}),
        n_trials=budget,
    )
    return study
