"""Dates, times of day and durations, all as milliseconds. A time without a zone counts as UTC, as in Parquet."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.graph.column_spec import Notation
from gcl_core.graph.conventions import DateOrder
from gcl_core.tables.arrow import by_chunks, distinct, mask, matches
from gcl_core.tables.cells.written import Written

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
PER_MILLISECOND = {"ms": 1.0, "us": 1e3, "ns": 1e6}
# A count of seconds since 1970 is at least this from 1973 on. Each finer unit is a thousand times as large.
EPOCH_FROM = 1e8
COMPACT_DIGITS = (8, 10, 12, 14)
COMPACT_YEARS = range(1900, 2100)
FIRST_LOOK_CELLS = 100
# A year of two digits lies before this one.
CENTURY_ENDS = 2050

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
CALENDAR_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]?{MONTH},?[- ]?\d\d(?:\d\d)?|{MONTH} \d\d?,? \d{{4}}"
)
CLOCK = (
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?[ \x{202f}]?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?(?: utc)?"
)
DATE = rf"^(?:{WEEKDAY})?(?P<day>{CALENDAR_DAY})(?:(?:,? +|t){CLOCK})?$"
# Also what cannot be read, such as a zone's name, so that it is refused and not taken for text.
DATE_LIKE = rf"(?i)^({WEEKDAY})?({CALENDAR_DAY})((,? +|t)\d+:.*)?$"
DURATION = rf"^(?:(?P<days>-?\d+) days?,? ?\+?)?(?:{CLOCK})?$"
AMOUNT = r"\d+(?:\.\d+)?"
ISO_DURATION = rf"^p(?:(?P<days>\d+)d)?t(?:(?P<hours>\d+)h)?(?:(?P<minutes>\d+)m)?(?:(?P<seconds>{AMOUNT})s)?$"
NAMED_MONTHS = [
    order.format(month=month, year=year)
    for order in ("%d-{month}-{year}", "%d{month}{year}", "{month}-%d-{year}")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
]
ORDERS: dict[DateOrder, str] = {"day-first": "%d-%m", "month-first": "%m-%d"}


def look_like_dates(values: pa.Array) -> np.ndarray:
    return matches(values, DATE_LIKE)


def look_like_durations(values: pa.Array) -> np.ndarray:
    return matches(values, f"(?i){DURATION}") | matches(values, rf"(?i){ISO_DURATION}") & matches(values, r"\d")


def is_date(values: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def typed_milliseconds(values: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    counts = values.cast(pa.int32() if pa.types.is_time32(values.type) else pa.int64())
    counts = counts.cast(pa.float64(), safe=False)
    unit = values.type.unit
    return (pc.multiply(counts, SECOND) if unit == "s" else pc.divide(counts, PER_MILLISECOND[unit])).to_numpy(
        zero_copy_only=False
    )


def iso_milliseconds(values: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way, for a column of ISO dates that all have a zone or all have none."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            values[:1].cast(kind := pa.timestamp("us", zone))
            return by_chunks(lambda chunk: typed_milliseconds(chunk.cast(kind)), values)
    return None


def dates_in_numbers(numbers: np.ndarray) -> np.ndarray | None:
    """Of dates such as 20240131, or of counts since 1970; None if they are neither. A 0 among them is a gap."""
    numbers = np.where(numbers == 0, np.nan, numbers).astype(float, copy=False)
    least = np.fmin.reduce(numbers, initial=np.inf)
    if not 0 < least < np.inf:
        return None
    digits = int(np.log10(least)) + 1
    # A first look spares the counts since 1970 a slow second one.
    may_be_compact = digits in COMPACT_DIGITS and _compact_dates(numbers[:FIRST_LOOK_CELLS], digits) is not None
    if may_be_compact and (moments := _compact_dates(numbers, digits)) is not None:
        return moments
    if least < EPOCH_FROM:
        return None
    # The unit is the one that their size suggests.
    finer_steps = min(int(np.log10(least / EPOCH_FROM) // 3), len(PER_MILLISECOND))
    return numbers * float(SECOND) / 1000.0**finer_steps


def _compact_dates(numbers: np.ndarray, digits: int) -> np.ndarray | None:
    """Of YYYYMMDD, which may go on with hours, minutes and seconds. None unless every one is such a date."""
    filled = ~np.isnan(numbers)
    stamps = (numbers[filled] * 10 ** (max(COMPACT_DIGITS) - digits)).clip(max=2**62).astype(np.int64)
    year = stamps // 10**10
    month, day, hours, minutes, seconds = (stamps // 100**place % 100 for place in (4, 3, 2, 1, 0))
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_day = np.isin(year, COMPACT_YEARS) & (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)
    if not (is_day & (hours < 24) & (minutes < 60) & (seconds < 60)).all():
        return None
    moments = np.full(len(numbers), np.nan)
    moments[filled] = days.astype(np.int64) * DAY + hours * HOUR + minutes * MINUTE + seconds * SECOND
    return moments


def _groups(values: pa.Array, pattern: str) -> dict[str, pa.Array]:
    found = pc.extract_regex(pc.utf8_lower(values), pattern)
    return {field.name: part.fill_null("") for field, part in zip(found.type, found.flatten(), strict=True)}


def _clock(groups: dict[str, pa.Array]) -> np.ndarray:
    """The sum of the days, hours, minutes and seconds, in UTC."""

    def number(name: str) -> np.ndarray | float:
        if name not in groups:
            return 0.0
        text = pc.replace_substring(groups[name], ",", ".")
        return pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64()).fill_null(0).to_numpy()

    hours = number("hours")
    zone = number("zone_hours") * HOUR + number("zone_minutes") * MINUTE
    if "half" in groups:
        hours = np.where(matches(groups["half"], "m"), hours % 12 + 12 * matches(groups["half"], "pm"), hours)
        zone = np.where(matches(groups["zone_sign"], "-"), -zone, zone)
    return np.asarray(
        number("days") * DAY + hours * HOUR + number("minutes") * MINUTE + number("seconds") * SECOND - zone
    )


def durations(cells: Written) -> np.ndarray:
    """Per distinct value. A time of day is the duration since midnight."""
    cells.refuse(~look_like_durations(cells.values), "is not a time such as 13:45:00.")
    return _clock(_groups(cells.values, DURATION)) + _clock(_groups(cells.values, ISO_DURATION))


def dates(cells: Written, learnt: Notation) -> tuple[np.ndarray, Notation]:
    """Per distinct value."""
    groups = _groups(cells.values, DATE)
    cells.refuse(mask(pc.equal(groups["day"], "")), "is not a date such as 2024-01-31 or 2024-01-31 13:45+01:00.")
    days, day_of_value = distinct(groups["day"])
    asked = cells.table.dates
    # Where dates are written with points, the day is first unless the user says otherwise.
    has_points = matches(days, r"^\d+\.") & ((asked or learnt.dates) != "month-first")
    readings = {
        order: _midnights(days, np.where(has_points, ORDERS["day-first"], form))[day_of_value]
        for order, form in ORDERS.items()
    }
    order = asked or _order_of(cells, readings, learnt.dates)
    midnights = readings[order]
    cells.refuse(np.isnan(midnights), "is a date that does not exist" + (f", read {order}." if asked else "."))
    matters = (readings["day-first"] != readings["month-first"]).any()
    return midnights + _clock(groups), Notation(dates=order if matters else None)


def _order_of(cells: Written, readings: dict[DateOrder, np.ndarray], learnt: DateOrder | None) -> DateOrder:
    """The one order that fits, or the model's. A cell is never read otherwise than it would be alone."""
    misfits = {order: cells.share(np.isnan(reading)) for order, reading in readings.items()}
    best = min(ORDERS, key=lambda order: (misfits[order], order != learnt))
    unclear = np.abs(readings["day-first"] - readings["month-first"]) > 0
    if learnt and best != learnt:
        cause = f"other cells are {best}, but the model's column was {learnt}"
        cells.refuse_as_ambiguous(unclear, cause, "2024-01-31", "dates", *ORDERS)
    if not learnt and not any(misfits.values()):
        cells.refuse_as_ambiguous(unclear, "the day or the month could be first", "2024-01-31", "dates", *ORDERS)
    return best


def _midnights(days: pa.Array, orders: np.ndarray) -> np.ndarray:
    """NaN for a day that does not exist. Even decades of rows have few distinct days."""
    dashed = pc.replace_substring(pc.replace_substring_regex(days, r"[-/., ]+", "-"), "sept-", "sep-")
    return np.array(list(map(_midnight, dashed.to_pylist(), orders, strict=True)), dtype=float)


def _midnight(day: str, order: str) -> float:
    for form in ("%Y-%m-%d", f"{order}-%Y", f"{order}-%y", *NAMED_MONTHS):
        with suppress(ValueError):
            moment = datetime.strptime(day, form).replace(tzinfo=UTC)
            if "%y" in form and moment.year >= CENTURY_ENDS:
                moment = moment.replace(year=moment.year - 100)
            return moment.timestamp() * SECOND
    return np.nan
