"""The trained model: predicting, scoring, saving, loading and exporting."""

from nnspec.committee import Committee
from nnspec.model.answers import Answer
from nnspec.model.baselines import Baselines
from nnspec.model.fitting.baselines import fit_baselines
from nnspec.model.fitting.temperature import calibrate
from nnspec.model.model import Model, load
from nnspec.model.scoring.scorer import Scorer

__all__ = [
    "Answer",
    "Baselines",
    "Committee",
    "Model",
    "Scorer",
    "calibrate",
    "fit_baselines",
    "load",
]
