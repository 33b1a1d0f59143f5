"""What an engine answers, and when two answers are the same."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from values import Row, Value

# Applies only where DuckDB gives a DOUBLE. Integers and decimals must be equal.
TOLERANCE = 1e-12


@dataclass(frozen=True)
class Refusal:
    message: str
    # If true, the engine crashed or hung instead of giving an error.
    is_crash: bool = False


Answer = list[Row] | Refusal


def printed(value: Value) -> Value:
    """A value as lakesh prints it in JSON, except that a boolean becomes text, since Python has True == 1."""
    match value:
        case bool():
            return json.dumps(value)
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case datetime():
            precision = "microseconds" if value.microsecond % 1000 else "milliseconds"
            return value.replace(tzinfo=None).isoformat(timespec=precision) + "Z"
        case date():
            return value.isoformat()
        case tuple():
            return printed_row(value)
        case _:
            return value


def printed_row(row: Row) -> Row:
    return tuple(printed(value) for value in row)


def frozen(values: list[object] | tuple[object, ...]) -> Row:
    """A row from either engine, with tuples for its arrays so that it can be hashed."""
    row: list[Value] = []
    for value in values:
        if isinstance(value, list):
            row.append(frozen(value))
        elif value is None or isinstance(value, int | float | Decimal | str | date):
            row.append(value)
        else:
            row.append(repr(value))
    return tuple(row)


def same_value(expected: Value, actual: Value) -> bool:
    if isinstance(expected, float) and isinstance(actual, int | float | Decimal):
        return math.isclose(expected, actual, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return expected == actual


def same_row(expected: Row, actual: Row) -> bool:
    return len(expected) == len(actual) and all(map(same_value, expected, actual))


def same_rows(expected: list[Row], actual: list[Row], is_ordered: bool) -> bool:
    if len(expected) != len(actual):
        return False
    expected = [printed_row(row) for row in expected]
    actual = [printed_row(row) for row in actual]
    if is_ordered:
        return all(map(same_row, expected, actual))
    # Rows that are exactly equal cancel out. The rest must pair up within the tolerance.
    missing = Counter(expected) - Counter(actual)
    unpaired = list((Counter(actual) - Counter(expected)).elements())
    for row in missing.elements():
        partner = next((other for other in unpaired if same_row(row, other)), None)
        if partner is None:
            return False
        unpaired.remove(partner)
    return True
