"""The trained model: predicting, scoring, saving, loading and exporting."""

from nnspec.model.answers import Answer
from nnspec.model.fitting.baselines import fit_baselines
from nnspec.model.fitting.temperature import calibrate
from nnspec.model.model import Model, load
from nnspec.model.scoring.scorer import Scorer

__all__ = ["Answer", "Model", "Scorer", "calibrate", "fit_baselines", "load"]
