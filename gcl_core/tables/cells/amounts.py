"""Numbers as people write them: `$1,234.50`, `1.234,5`, `57.3%`, `(12)`, `3 kg`. One reading must fit a column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.graph.column_spec import Notation
from gcl_core.graph.conventions import Decimal
from gcl_core.tables.arrow import mask, matches
from gcl_core.tables.cells.written import Written

CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|BRL|MXN|ZAR|SEK|NOK|DKK|PLN|CZK|RUB|TRY"
CURRENCY = rf"(?:US|[ACR])?\p{{Sc}}|{CODES}"
SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
WRITTEN_WITH_POINTS = ("$", "£")
SPACE = r"[ \x{a0}\x{202f}]"
GROUPING = r" \x{a0}\x{202f}'’"
AMOUNT = (
    rf"^(?P<opening>[-−+(]?){SPACE}?(?P<prefix>{CURRENCY}|){SPACE}*(?P<sign>[-−(]?)"
    rf"(?P<digits>\d(?:[\d.,{GROUPING}]*\d)?[.,]?|[.,]\d+)(?P<exponent>[eE][-+]?\d+|)"
    rf"(?P<unit>{SPACE}*(?:%|{CURRENCY})|{SPACE}*°?\pL[\pL/²³]{{0,4}}|)(?P<closing>[-)]?)$"
)
MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}


def _pattern(decimal: Decimal) -> str:
    """Groups are of three digits, or in India of two before the last."""
    mark, other = MARKS[decimal]
    group = f"[{other}{GROUPING}]"
    whole = rf"\d*|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?(,\d\d)+{group}\d{{3}}"
    return rf"^({whole})([{mark}]\d*)?$"


def _parts(values: pa.Array) -> dict[str, pa.Array]:
    """Empty text where a value is no amount."""
    found = pc.extract_regex(values, AMOUNT)
    return {field.name: part.fill_null("") for field, part in zip(found.type, found.flatten(), strict=True)}


def _units(parts: dict[str, pa.Array]) -> np.ndarray:
    written = pc.if_else(pc.equal(parts["prefix"], ""), pc.utf8_trim_whitespace(parts["unit"]), parts["prefix"])
    coded = written.dictionary_encode()
    names = [SYMBOLS.get(name, name) for name in coded.dictionary.to_pylist()]
    return np.array(names, dtype=str)[coded.indices.to_numpy()]


def _fits(parts: dict[str, pa.Array]) -> dict[Decimal, np.ndarray]:
    found = mask(pc.not_equal(parts["digits"], ""))
    bracketed = matches(parts["opening"], r"\(") | matches(parts["sign"], r"\(")
    found &= bracketed == matches(parts["closing"], r"\)")
    return {decimal: found & matches(parts["digits"], _pattern(decimal)) for decimal in MARKS}


def look_like_amounts(values: pa.Array) -> np.ndarray:
    """A word after the number counts as a unit only if all have it: `1 bed` and `2 beds` are categories."""
    parts = _parts(values)
    fits, units = _fits(parts), _units(parts)
    worded = (units != "") & ~matches(pa.array(units), f"^(%|{CURRENCY})$")
    return (fits["point"] | fits["comma"]) & (~worded | (len(np.unique(units)) == 1))


def could_have_thousands_points(values: pa.ChunkedArray) -> np.ndarray:
    """For each cell that has a point, in a column that reads as plain numbers."""
    with_points = values.filter(pc.match_substring(values, "."))
    return matches(pc.utf8_ltrim(with_points, "+-"), _pattern("comma"))


def amounts(cells: Written, learnt: Notation) -> tuple[np.ndarray, Notation]:
    """Per distinct value. A percentage is its fraction, as in a spreadsheet."""
    parts = _parts(cells.values)
    fits = _fits(parts)
    cells.refuse(~(fits["point"] | fits["comma"]), "is not a number.")
    unit = _shared_unit(cells, parts, learnt)
    decimal = _decimal_mark(cells, parts, fits, unit, learnt)
    numbers = _read(parts, decimal or "point") / (100 if unit == "%" else 1)
    negative = np.any([matches(parts[name], r"[-−(]") for name in ("opening", "sign", "closing")], axis=0)
    return np.where(negative, -numbers, numbers), Notation(decimal=decimal, unit=unit)


def _read(parts: dict[str, pa.Array], decimal: Decimal) -> np.ndarray:
    mark = MARKS[decimal][0]
    digits = pc.replace_substring(pc.replace_substring_regex(parts["digits"], rf"[^\d{mark}]", ""), mark, ".")
    plain = pc.binary_join_element_wise(digits, parts["exponent"], pa.scalar("", digits.type))
    return plain.cast(pa.float64()).to_numpy()


def _shared_unit(cells: Written, parts: dict[str, pa.Array], learnt: Notation) -> str | None:
    units = _units(parts)
    named = [str(name) for name in np.unique(units) if name]
    if not named:
        return None
    unit = learnt.unit or max(named, key=lambda name: cells.share(units == name))
    # Only a currency is often left off some cells.
    may_be_bare = matches(pa.array([unit]), f"^({CURRENCY})$")[0] | matches(parts["digits"], r"^[0.,]+$")
    whose = "the model's column" if learnt.unit else "the other cells"
    cells.refuse((units != unit) & ~((units == "") & may_be_bare), f"is not in {unit}, unlike {whose}.")
    return unit


def _decimal_mark(
    cells: Written, parts: dict[str, pa.Array], fits: dict[Decimal, np.ndarray], unit: str | None, learnt: Notation
) -> Decimal | None:
    """None if it makes no difference."""
    table = cells.table
    if not (marked := matches(parts["digits"], "[.,]")).any():
        return None
    if table.decimal or not (fits["point"].all() and fits["comma"].all()):
        decimal = table.decimal or max(MARKS, key=lambda mark: (fits[mark].all(), cells.share(fits[mark])))
        cells.refuse(~fits[decimal], f"does not have a decimal {decimal}, unlike the rest.")
        unclear = marked & fits["point"] & fits["comma"]
        if not table.decimal and learnt.decimal not in (None, decimal):
            readings = f"other cells have a decimal {decimal}, but the model's column had a {learnt.decimal}"
            cells.refuse_as_ambiguous(unclear, readings, "1234 or 1.2340", "decimal", *MARKS)
        return decimal
    hints: set[Decimal] = {learnt.decimal} if learnt.decimal else set()
    only_points = not matches(parts["digits"], ",").any()
    if unit in WRITTEN_WITH_POINTS or (only_points and not table.semicolons and unit != "€"):
        hints.add("point")
    if len(hints) != 1:
        readings = "it could have a decimal or a thousands " + ("point" if only_points else "comma")
        cells.refuse_as_ambiguous(marked, readings, "1234 or 1.2340", "decimal", *MARKS)
    return hints.pop()
