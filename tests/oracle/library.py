"""The everyday functions and the lambdas that expressions are built from, listed by result type."""

from operators import (
    ARRAY,
    BOOLEAN,
    CLOCK_INTERVAL,
    COMPARISON,
    DATE,
    DIVISOR,
    INTEGER,
    STRING,
    TIMESTAMP,
    UNIT,
    WIDE_INTEGER,
    Leaf,
    Operator,
)
from tree import Type

DATE_PART = ("dayofweek", "isodow", "dayofmonth", "weekofyear", "quarter")
SMALL = ("0", "1", "2", "-1", "-2")
REGEX = ("'a'", "'^a'", "'[ab]+'", "'.$'")
# A DATE stays one when lakesh moves it, and becomes a TIMESTAMP in DuckDB.
MONTHS_LATER = "CAST({0} + to_months({1}) AS DATE)"

FUNCTIONS: dict[Type, list[Operator]] = {
    BOOLEAN: [
        Operator("{0}({1}, {2})", ("contains", "starts_with", "ends_with"), STRING, Leaf(STRING)),
        Operator("regexp_matches({0}, {1})", STRING, REGEX),
        Operator("({0} RLIKE {1})", STRING, REGEX, duckdb="regexp_matches({0}, {1})"),
        # In an empty array, DuckDB finds a NULL to be absent on some paths and unknown on others.
        Operator("list_contains({0}, COALESCE({1}, 0))", ARRAY, INTEGER),
        Operator("(({0} - {1}) * 2 {2} {3})", TIMESTAMP, TIMESTAMP, COMPARISON, CLOCK_INTERVAL),
    ],
    INTEGER: [
        Operator("({0} // {1})", INTEGER, DIVISOR),
        Operator("if({0}, {1}, {2})", BOOLEAN, INTEGER, Leaf(INTEGER)),
        Operator("{0}({1})", DATE_PART, DATE),
        Operator("{0}({1})", (*DATE_PART, "hour", "minute"), TIMESTAMP),
        Operator("instr({0}, {1})", STRING, Leaf(STRING)),
        Operator(
            "levenshtein({0}, 'ab')", Leaf(STRING), duckdb="levenshtein(regexp_replace({0}, '[^ -~]', '?', 'g'), 'ab')"
        ),
        Operator("CAST({0}({1}) AS BIGINT)", ("list_sum", "list_max", "list_min", "list_count", "len"), ARRAY),
        Operator("list_reduce({0} || [1], lambda a, x: a + x)", Leaf(ARRAY)),
        Operator("CAST(json_object('k', {0}) ->> 'k' AS BIGINT)", INTEGER),
        Operator("struct_pack(a := {0}, b := {1}).a", INTEGER, Leaf(STRING)),
    ],
    WIDE_INTEGER: [
        Operator("date_diff('{0}', {1}, {2})", UNIT, DATE, DATE),
        Operator("date_sub('{0}', {1}, {2})", UNIT[:5], TIMESTAMP, TIMESTAMP),
        Operator("epoch_ms({0})", TIMESTAMP),
        Operator("yearweek({0})", DATE),
    ],
    STRING: [
        Operator("{0}({1}, {2})", ("left", "right"), STRING, SMALL),
        Operator("({0})[{1}:{2}]", STRING, SMALL[1:], SMALL[1:]),
        Operator("split_part({0}, 'a', {1})", STRING, ("1", "2", "-1")),
        Operator("concat_ws('-', {0}, {1})", STRING, INTEGER),
        Operator("printf('%3d|%s', {0}, {1})", INTEGER, Leaf(STRING)),
        Operator("strftime({0}, '%Y-%m-%d %a %j %H:%M')", TIMESTAMP),
        Operator("{0}({1})", ("dayname", "monthname"), DATE),
        Operator("(to_json([{0}]) ->> 0)", STRING),
    ],
    DATE: [
        Operator("last_day({0})", DATE),
        Operator("add_months({0}, {1})", DATE, SMALL, duckdb=MONTHS_LATER),
        Operator("date_add({0}, {1})", DATE, SMALL, duckdb="({0} + {1})"),
    ],
    TIMESTAMP: [
        Operator("time_bucket({0}, {1})", CLOCK_INTERVAL, TIMESTAMP),
        Operator("({0} + {1} * {2})", TIMESTAMP, CLOCK_INTERVAL, Leaf(INTEGER)),
        Operator("({0} + to_minutes({1}))", TIMESTAMP, INTEGER),
    ],
    ARRAY: [
        Operator("list_transform({0}, lambda x: x + {1})", ARRAY, Leaf(INTEGER)),
        Operator("list_transform({0}, (x, n) -> x * n)", ARRAY, duckdb="list_transform({0}, lambda x, n: x * n)"),
        Operator("list_filter({0}, lambda x: x {1} {2})", ARRAY, COMPARISON, Leaf(INTEGER)),
        Operator("[x + 1 FOR x IN {0} IF x <> {1}]", Leaf(ARRAY), Leaf(INTEGER)),
        Operator("list_slice({0}, {1}, {2})", ARRAY, SMALL[1:], SMALL[1:]),
        Operator("list_reverse({0})", ARRAY),
    ],
}
