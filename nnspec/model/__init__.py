"""The trained model: predicting, scoring, saving, loading and exporting."""

from nnspec.model.answers import Answer, Recall
from nnspec.model.baselines import Baselines, fit_baselines
from nnspec.model.calibration import calibrate
from nnspec.model.committee import Committee
from nnspec.model.model import Model, load
from nnspec.model.scores import Scores, score

__all__ = [
    "Answer",
    "Baselines",
    "Committee",
    "Model",
    "Recall",
    "Scores",
    "calibrate",
    "fit_baselines",
    "load",
    "score",
]
