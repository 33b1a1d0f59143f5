"""The values that tables and statements draw on, and their literals."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal

from tree import Node, Type, sql

Value = None | bool | int | float | Decimal | str | date | datetime | tuple["Value", ...]
Row = tuple[Value, ...]


def decimals(text: str) -> list[Value]:
    return [Decimal(word) for word in text.split()]


def dates(text: str) -> list[Value]:
    return [date.fromisoformat(word) for word in text.split()]


def timestamps(text: str) -> list[Value]:
    return [datetime.fromisoformat(word).replace(tzinfo=UTC) for word in text.split()]


# Each type has few values, so that duplicates and matches are common.
VALUES: dict[Type, list[Value]] = {
    Type.BOOLEAN: [True, False],
    Type.INTEGER: [0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 10, -1, -2],
    Type.WIDE_INTEGER: [0, 1, 2, 2**31 - 1, -(2**31), 2**31, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)],
    Type.DOUBLE: [0.0, -0.0, 1.0, 1.0, 2.0, 0.5, 1.5, -1.5, 2.25, 4.0, math.nan, math.inf, -math.inf],
    Type.WIDE_DOUBLE: [0.0, -0.0, 0.1, 0.3, 1.0, 2.0**53, 1e308, -1e308, 5e-324, math.nan, math.inf],
    Type.DECIMAL: decimals("0 1 1.0 2 0.1 0.25 1.5 -1.5 2.5 4.00 4.25 -0.05 1.005 99.5 -99.99"),
    Type.WIDE_DECIMAL: decimals(
        "0 1 0.1 0.0000000001 1234567890123456.78 1234567890123456.79 9007199254740993 -999999999999999999.99"
    ),
    Type.STRING: ["", "a", "a", "b", "ab", "A", "abc", "a%", "a_c", "1", "01", "10", "é", "o'k"],
    # Where a time zone may be applied, a far date is in winter: engines differ on summer time after 2100.
    Type.DATE: dates("1969-12-31 1970-01-01 2021-01-01 2024-01-31 2024-02-29 2024-03-10 2024-12-30 2300-12-31"),
    Type.WIDE_DATE: dates("0001-01-01 1582-10-10 1970-01-01 2024-02-29 9999-12-31"),
    Type.TIMESTAMP: timestamps(
        "1969-12-31T23:59:59.5 1970-01-01T00:00 2024-01-31T12:30 2024-02-29T00:00 2024-02-29T23:59:59.999999 "
        "2024-03-10T07:59:59 2024-03-10T08:00 2024-11-03T06:30 2300-12-31T05:10"
    ),
    Type.WIDE_TIMESTAMP: timestamps("0001-01-01T00:00 1970-01-01T00:00 2024-02-29T00:00 9999-12-31T23:59:59.999999"),
    Type.ARRAY: [(), (1,), (1, 2), (2, 2, 3), (None,), (0, None, 1), (3, 1, 2, 1)],
    Type.APPROXIMATE: [0.5, 1.0],
}

TYPE_NAMES = {
    Type.BOOLEAN: "BOOLEAN",
    Type.INTEGER: "INT",
    Type.WIDE_INTEGER: "BIGINT",
    Type.DOUBLE: "DOUBLE",
    Type.WIDE_DOUBLE: "DOUBLE",
    Type.DECIMAL: "DECIMAL(6, 3)",
    Type.WIDE_DECIMAL: "DECIMAL(30, 10)",
    Type.STRING: "STRING",
    Type.DATE: "DATE",
    Type.WIDE_DATE: "DATE",
    Type.TIMESTAMP: "TIMESTAMP",
    Type.WIDE_TIMESTAMP: "TIMESTAMP",
    Type.ARRAY: "INT[]",
    Type.APPROXIMATE: "DOUBLE",
}


def type_name(name: str) -> Node:
    """lakesh's TIMESTAMP is an instant, which DuckDB calls TIMESTAMPTZ."""
    return sql(name, duckdb=name.replace("TIMESTAMP", "TIMESTAMPTZ"))


def cast(operand: Node, type: Type) -> Node:
    return sql("CAST({0} AS {1})", operand, type_name(TYPE_NAMES[type]), type=type)


def literal(value: Value, type: Type) -> Node:
    """A constant that has the same type and value in both engines."""
    match value:
        case None:
            name = TYPE_NAMES[type]
            return sql(f"CAST(NULL AS {name})", type=type, duckdb=f"NULL::{type_name(name).duckdb_template}")
        case bool():
            return sql(str(value).upper(), type=type)
        case int():
            return sql(f"({value})" if value < 0 else str(value), type=type, duckdb=f"({value})::BIGINT")
        case float():
            spelling = repr(value).replace("inf", "Infinity").replace("nan", "NaN")
            is_plain = math.isfinite(value) and not spelling.startswith("-")
            typed = f"CAST('{spelling}' AS DOUBLE)"
            return sql(spelling if is_plain else typed, type=type, duckdb=typed)
        case Decimal():
            whole, _, fraction = f"{abs(value):f}".partition(".")
            return sql(f"CAST('{value:f}' AS DECIMAL({len(whole + fraction)}, {len(fraction)}))", type=type)
        case str():
            return sql("'" + value.replace("'", "''") + "'", type=type)
        case datetime():
            spelling = value.replace(tzinfo=None).isoformat(" ")
            return sql(f"TIMESTAMP '{spelling}'", type=type, duckdb=f"TIMESTAMPTZ '{spelling}'")
        case date():
            return sql(f"DATE '{value}'", type=type)
        case tuple():
            elements = ", ".join("NULL" if element is None else str(element) for element in value)
            return sql(f"CAST([{elements}] AS INT[])", type=type)
