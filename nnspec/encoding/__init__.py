"""Fitted encoders, as data that predicting and every exporter interpret."""

from nnspec.encoding.decoders import Bands, Codebook, Decoder, Hill, Linear, Threshold, Winner
from nnspec.encoding.encoder import InputEncoder, Sample, TargetEncoder, curve
from nnspec.encoding.encoding import Encoding, Field, Output
from nnspec.encoding.examples import Examples
from nnspec.encoding.forms import PADDING, Affine, Form, Gap, Lookup, OneHot, Window
from nnspec.encoding.surprises import Surprises

__all__ = [
    "PADDING",
    "Affine",
    "Bands",
    "Codebook",
    "Decoder",
    "Encoding",
    "Examples",
    "Field",
    "Form",
    "Gap",
    "Hill",
    "InputEncoder",
    "Linear",
    "Lookup",
    "OneHot",
    "Output",
    "Sample",
    "Surprises",
    "TargetEncoder",
    "Threshold",
    "Window",
    "Winner",
    "curve",
]
