"""Offsets from UTC, in hours. A date's number is its clock as written; its instant is in UTC."""

import math
from typing import Literal

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.table.dates import MICROSECONDS, to_civil

# Whose clock a column's offsets show. It decides what a model makes of other offsets.
#   utc      UTC all year, so new dates are brought to it
#   gmt      UTC in a winter, which may be British time: the same, except for British summer time
#   british  British time, so a new date that is at UTC in summer has lost its clock
#   local    Another place's time, so any new date that is at UTC has lost its clock
#   several  Those of several places, so every date has its own
Zone = Literal["utc", "gmt", "british", "local", "several"]


def to_utc(days: Floats, offsets: Floats | None) -> Floats:
    """Gives the instants of dates. One with no offset stays as it is."""
    if offsets is None:
        return days
    # Counted in microseconds, one instant is the same double in every zone.
    whole = np.floor(days)
    clock = whole * MICROSECONDS + np.rint((days - whole) * MICROSECONDS)
    is_shifted = np.isfinite(offsets) & (offsets != 0)
    return np.where(is_shifted, (clock - np.rint(offsets * 3600e6)) / MICROSECONDS, days)


def with_nearest_offsets(days: Floats, offsets: Floats | None) -> Floats | None:
    """Gives each bare date among zoned ones the offset of the nearest, whose clock it shares."""
    if offsets is None or (is_bare := np.isnan(offsets)).all() or not is_bare.any():
        return offsets
    zoned = np.flatnonzero(~is_bare)
    zoned = zoned[np.argsort(days[zoned])]
    midpoints = (days[zoned[:-1]] + days[zoned[1:]]) / 2
    return np.where(is_bare, offsets[zoned[np.searchsorted(midpoints, days)]], offsets)


def zone_of(days: Floats, offsets: Floats | None) -> Zone | None:
    """Tells whose clock these dates show, or gives None if none has an offset."""
    if offsets is None or not (is_zoned := ~np.isnan(offsets + days)).any():
        return None
    days, offsets = days[is_zoned], offsets[is_zoned]
    if _is_british(days, offsets).all():
        return "british" if offsets.any() else "gmt"
    if not offsets.any():
        return "utc"
    return "local" if offsets.all() and np.ptp(offsets) <= 1 else "several"


def in_zone(
    days: Floats, offsets: Floats | None, zone: Zone | None
) -> tuple[Floats, Floats | None]:
    """Gives the clocks and offsets of dates as a column of this zone reads them."""
    if offsets is None or zone not in ("utc", "gmt"):
        return days, offsets
    stays = ~np.isfinite(days + offsets) | (zone == "gmt" and _is_british(days, offsets))
    return np.where(stays, days, to_utc(days, offsets)), np.where(stays, offsets, 0.0)


def has_lost_clock(days: Floats, offsets: Floats, zone: Zone | None) -> Array:
    """Marks the dates that are at UTC when this zone's clock is not."""
    is_foreign = ~_is_british(days, offsets) if zone == "british" else zone == "local"
    return np.asarray((offsets == 0) & ~np.isnan(days) & is_foreign)


def spell_offset(hours: float) -> str:
    """Writes an offset as ISO does, and a missing one as nothing."""
    if not math.isfinite(hours):
        return ""
    minutes = round(abs(hours) * 60)
    return f"{'-' if hours < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"


def _is_british(days: Floats, offsets: Floats) -> Array:
    """Marks the dates that British time could show. Its clocks change in March and October."""
    if not ((offsets == 0) | (offsets == 1)).any():
        return np.zeros(len(days), bool)
    from_midsummer = np.abs(to_civil(days)[1] - 6.5)
    return np.asarray((offsets == 0) & (from_midsummer > 3) | (offsets == 1) & (from_midsummer < 4))
