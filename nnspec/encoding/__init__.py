"""Fitted encoders, as data from which the operations of a graph are built."""

from nnspec.encoding.decoders import (
    Bands,
    Bounded,
    Codebook,
    Decoded,
    Decoder,
    Exponential,
    Floored,
    Hill,
    Linear,
    Rescaled,
    Threshold,
    Winner,
)
from nnspec.encoding.encoder import InputEncoder, Sample, TargetEncoder, curve
from nnspec.encoding.encoding import Encoding
from nnspec.encoding.examples import Encoded, Examples, Units
from nnspec.encoding.forms import (
    PADDING,
    Affine,
    Field,
    Form,
    Gap,
    Lookup,
    OneHot,
    ScaledPast,
    Selection,
    Window,
)
from nnspec.encoding.learning import LearningEncoder, TargetSample
from nnspec.encoding.own_scale import Past, stops_at_zero
from nnspec.encoding.surprises import Surprises
from nnspec.encoding.targets import Output

__all__ = [
    "PADDING",
    "Affine",
    "Bands",
    "Bounded",
    "Codebook",
    "Decoded",
    "Decoder",
    "Encoded",
    "Encoding",
    "Examples",
    "Exponential",
    "Field",
    "Floored",
    "Form",
    "Gap",
    "Hill",
    "InputEncoder",
    "LearningEncoder",
    "Linear",
    "Lookup",
    "OneHot",
    "Output",
    "Past",
    "Rescaled",
    "Sample",
    "ScaledPast",
    "Selection",
    "Surprises",
    "TargetEncoder",
    "TargetSample",
    "Threshold",
    "Units",
    "Window",
    "Winner",
    "curve",
    "stops_at_zero",
]
