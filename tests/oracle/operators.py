"""The scalar operators and functions that expressions are built from, listed by result type."""

from dataclasses import dataclass

from tree import Type

BOOLEAN = Type.BOOLEAN
INTEGER = Type.INTEGER
WIDE_INTEGER = Type.WIDE_INTEGER
DOUBLE = Type.DOUBLE
WIDE_DOUBLE = Type.WIDE_DOUBLE
DECIMAL = Type.DECIMAL
WIDE_DECIMAL = Type.WIDE_DECIMAL
STRING = Type.STRING
DATE = Type.DATE
TIMESTAMP = Type.TIMESTAMP
ARRAY = Type.ARRAY


@dataclass(frozen=True)
class Leaf:
    """An operand that is only a column or a constant."""

    type: Type


@dataclass(frozen=True)
class Constant:
    type: Type


# A type stands for any expression of that type, and a tuple for one of its words.
Operand = Type | Leaf | Constant | tuple[str, ...]


class Operator:
    def __init__(self, template: str, *operands: Operand, duckdb: str | None = None) -> None:
        self.template = template
        self.operands = operands
        self.duckdb_template = duckdb


def at_full_scale(template: str) -> str:
    """If a decimal has 38 digits and few places, DuckDB rounds whatever it meets to those places."""
    return f"({template} + 0::DECIMAL(11, 10))"


COMPARISON = ("=", "=", "<>", "<", "<=", ">", ">=")
DISTINCTNESS = ("IS DISTINCT FROM", "IS NOT DISTINCT FROM")
CONNECTIVE = ("AND", "OR")
IN = ("IN", "NOT IN")
SIGN = ("+", "-")
DIVISION = ("/", "%")
DIVISOR = ("1", "2", "3", "7")
ROUNDING = ("round", "ceil", "floor")
# Written bare beside a DECIMAL, these are exact in both engines.
FRACTION = ("0.1", "0.01", "0.25", "1.5", "4.25", "1.005", "2.0")
LONG_FRACTION = ("0.01", "0.1", "1234567890123456.78", "1234567890123456.785")
PATTERN = ("'a%'", "'%b'", "'%'", "'_'", "'a_c'", "'%b%'", "''", "'a'", "'_%'", "'A%'", "'%1_'")
CALENDAR_INTERVAL = tuple(f"INTERVAL {span}" for span in ("'1' DAY", "'30' DAY", "'1' MONTH", "'1' YEAR", "'7 days'"))
CLOCK_INTERVAL = tuple(f"INTERVAL {span}" for span in ("'12' HOUR", "'36' HOUR", "'90' MINUTE", "'1' SECOND"))
DATE_FIELD = ("month", "day", "quarter", "dow", "week")
UNIT = ("second", "minute", "hour", "day", "week", "month", "year")
ZONE = ("'UTC'", "'America/Chicago'", "'Asia/Tokyo'", "'Asia/Kolkata'")


def conditionals(type: Type) -> list[Operator]:
    """The operators that choose among values of any comparable type."""
    return [
        Operator("CASE WHEN {0} THEN {1} ELSE {2} END", BOOLEAN, type, type),
        Operator("CASE WHEN {0} THEN {1} WHEN {2} THEN {3} END", BOOLEAN, type, BOOLEAN, Leaf(type)),
        Operator("CASE {0} WHEN {1} THEN {2} ELSE {3} END", INTEGER, Leaf(INTEGER), type, Leaf(type)),
        Operator("COALESCE({0}, {1})", type, type),
        Operator("NULLIF({0}, {1})", type, Leaf(type)),
        Operator("{0}({1}, {2})", ("GREATEST", "LEAST"), type, type),
        Operator("(CASE WHEN {0} THEN {{'a': {1}, 'b': {2}}} END).a", BOOLEAN, type, Leaf(INTEGER)),
        Operator("(CASE WHEN {0} THEN [{1}, {2}] END)[2]", BOOLEAN, Leaf(type), type),
    ]


def predicates(type: Type) -> list[Operator]:
    """The tests that apply to any comparable type."""
    leaf = Leaf(type)
    constant = Constant(type)
    return [
        *[Operator("({0} {1} {2})", type, COMPARISON, type)] * 3,
        *[Operator("({0} {1} {2})", type, COMPARISON, constant)] * 4,
        Operator("({0} {1} {2})", type, DISTINCTNESS, type),
        Operator("({0} {1} {0})", type, COMPARISON),
        Operator("({0} {1})", type, ("IS NULL", "IS NOT NULL")),
        Operator("({0} {1} {2} AND {3})", type, ("BETWEEN", "NOT BETWEEN"), leaf, leaf),
        Operator("({0} {1} ({2}, {3}))", type, IN, leaf, constant),
        Operator("({0} {1} ({2}, {3}, {4}, {5}))", type, IN, constant, constant, constant, constant),
        Operator("({0} {1} ({2}, NULL))", type, IN, leaf),
        Operator("({0} {1} ({2}, {3}) {4} {0} {5} ({3}, {6}))", leaf, IN, leaf, constant, CONNECTIVE, IN, leaf),
        Operator("({0} {1} ({2}, {3}) {4} {0} {5} ({6}))", leaf, IN, constant, constant, CONNECTIVE, IN, constant),
        Operator("({0} {1} {2} {3} {0} {4} {5})", leaf, COMPARISON, constant, CONNECTIVE, COMPARISON, constant),
        Operator("({{'a': {0}, 'b': {1}}} {2} {{'a': {3}, 'b': {4}}})", leaf, INTEGER, DISTINCTNESS, leaf, INTEGER),
        # DuckDB compares rows as structs, where NULL is a value like any other. These spell out the standard.
        Operator("(({0}, {1}) = ({2}, {3}))", leaf, INTEGER, leaf, INTEGER, duckdb="({0} = {2} AND {1} = {3})"),
        Operator(
            "(({0}, {1}) < ({2}, {3}))",
            *(leaf, Leaf(INTEGER)) * 2,
            duckdb="({0} < {2} OR ({0} = {2} AND {1} < {3}))",
        ),
        Operator(
            "(({0}, {1}) IN (({2}, {3}), ({4}, {5})))",
            *(leaf, Leaf(INTEGER)) * 3,
            duckdb="(({0} = {2} AND {1} = {3}) OR ({0} = {4} AND {1} = {5}))",
        ),
    ]


LOGIC = [
    *[Operator("({0} {1} {2})", BOOLEAN, CONNECTIVE, BOOLEAN)] * 5,
    *[Operator("(NOT {0})", BOOLEAN)] * 2,
    Operator("({0} {1})", BOOLEAN, ("IS TRUE", "IS NOT TRUE", "IS FALSE", "IS NOT FALSE", "IS NULL")),
    Operator("({0} {1} NOT {0})", BOOLEAN, CONNECTIVE),
    Operator("({0} {1} ({0} {2} {3}))", BOOLEAN, CONNECTIVE, CONNECTIVE, BOOLEAN),
    Operator("({0} AND {1} OR {0} AND {2})", BOOLEAN, BOOLEAN, BOOLEAN),
]

# A cast to an integer cuts in lakesh and rounds in DuckDB.
CUT = "CAST(trunc({0}) AS INT)"
TRY_CUT = "TRY_CAST(trunc({0}) AS INT)"
# DuckDB gives it the type DOUBLE if a time is a constant NULL.
PART_OF_SPAN = "extract({0} FROM {1} - {2})"

OPERATORS: dict[Type, list[Operator]] = {
    BOOLEAN: [
        *[Operator("({0} {1} {2})", STRING, ("LIKE", "NOT LIKE", "ILIKE"), PATTERN)] * 2,
        Operator("({0} LIKE {1})", STRING, Leaf(STRING)),
        Operator("({0} {1} {2})", INTEGER, COMPARISON, DOUBLE),
        Operator("({0} {1} {2})", INTEGER, COMPARISON, FRACTION),
        Operator("({0} {1} {2})", INTEGER, COMPARISON, DECIMAL),
        Operator("({0} {1} {2})", WIDE_INTEGER, COMPARISON, WIDE_DECIMAL),
        Operator("({0} {1} {2})", DECIMAL, COMPARISON, FRACTION),
        Operator("({0} {1} ({2}, {3}))", DECIMAL, IN, FRACTION, FRACTION),
        Operator("({0} {1} {2})", WIDE_DECIMAL, COMPARISON, LONG_FRACTION),
        Operator("({0} {1} {2})", DATE, COMPARISON, TIMESTAMP),
        Operator("({0} - {1} {2} {3})", TIMESTAMP, TIMESTAMP, COMPARISON, (*CLOCK_INTERVAL, "INTERVAL '1' DAY")),
        Operator("({0} IS NULL)", ARRAY),
        Operator("CAST({0} AS BOOLEAN)", INTEGER),
        # These casts lose something, so an optimizer must not move them to the constant's side.
        Operator(
            "(CAST({0} AS INT) {1} {2})", Leaf(DECIMAL), COMPARISON, Constant(INTEGER), duckdb=f"({CUT} {{1}} {{2}})"
        ),
        Operator("(CAST({0} AS DECIMAL(12, 1)) {1} {2})", Leaf(DECIMAL), COMPARISON, ("0.3", "1.0", "4.3")),
        Operator("(CAST({0} AS DATE) {1} {2})", Leaf(TIMESTAMP), COMPARISON, Constant(DATE)),
        Operator("(CAST({0} AS DOUBLE) {1} {2})", Leaf(WIDE_INTEGER), COMPARISON, Constant(WIDE_DOUBLE)),
        Operator("(TRY_CAST({0} AS INT) {1} {2})", Leaf(WIDE_INTEGER), COMPARISON, Constant(WIDE_INTEGER)),
        Operator("(CAST({0} AS STRING) {1} {2})", Leaf(INTEGER), COMPARISON, Constant(STRING)),
    ],
    INTEGER: [
        *[Operator("({0} {1} {2})", INTEGER, SIGN, INTEGER)] * 4,
        Operator("({0} * {1})", INTEGER, Leaf(INTEGER)),
        Operator("({0} * ({1} + 1))", Leaf(INTEGER), INTEGER),
        Operator("({0} {1} {2})", INTEGER, DIVISION, DIVISOR),
        Operator("({0} {1} NULLIF({2}, 0))", INTEGER, DIVISION, INTEGER),
        Operator("CASE WHEN {1} <> 0 THEN {0} / {1} END", INTEGER, Leaf(INTEGER)),
        Operator("({0} {1})", INTEGER, ("* 0", "* 1", "+ 0", "% 1", "/ 1", "/ 2 * 2")),
        Operator("({0} - {0})", INTEGER),
        Operator("(-{0})", INTEGER),
        Operator("abs({0})", INTEGER),
        Operator("length({0})", STRING),
        Operator("CAST({0} AS INT)", BOOLEAN),
        Operator("(CAST({0} AS INT) % 13)", DECIMAL, duckdb=f"({CUT} % 13)"),
        Operator("(TRY_CAST({0} AS INT) % 13)", DOUBLE, duckdb=f"({TRY_CUT} % 13)"),
        Operator("({0} % 7)", WIDE_INTEGER),
        Operator("{0}[{1}]", Leaf(ARRAY), ("1", "2", "5"), duckdb="({0})[{1}]"),
        Operator("CAST(cardinality({0}) AS INT)", ARRAY, duckdb="len({0})"),
        Operator("extract({0} FROM {1})", DATE_FIELD, DATE),
        Operator("extract({0} FROM {1})", (*DATE_FIELD, "hour", "minute"), TIMESTAMP),
        Operator(PART_OF_SPAN, ("hour", "minute"), TIMESTAMP, TIMESTAMP, duckdb=f"{PART_OF_SPAN}::BIGINT"),
        Operator("extract({0} FROM {1} AT TIME ZONE {2})", ("day", "hour", "minute"), TIMESTAMP, ZONE),
    ],
    WIDE_INTEGER: [
        Operator("({0} {1} {2})", WIDE_INTEGER, DIVISION, DIVISOR),
        Operator("TRY_CAST({0} AS INT)", WIDE_INTEGER),
        Operator("TRY_CAST({0} AS INT)", WIDE_DOUBLE, duckdb=TRY_CUT),
        # DuckDB also reads '1_0' and '0b1' as integers.
        Operator(
            "TRY_CAST({0} AS INT)",
            STRING,
            duckdb="TRY_CAST(regexp_extract({0}, '^-?[0-9]+$') AS INT)",
        ),
        Operator("({0} - {1})", DATE, DATE),
        Operator("extract({0} FROM {1})", ("year", "doy"), Type.WIDE_DATE),
        Operator("extract(year FROM {0})", Type.WIDE_TIMESTAMP),
        Operator(PART_OF_SPAN, ("day",), TIMESTAMP, TIMESTAMP, duckdb=f"{PART_OF_SPAN}::BIGINT"),
    ],
    DOUBLE: [
        *[Operator("({0} {1} {2})", DOUBLE, SIGN, DOUBLE)] * 2,
        Operator("({0} * {1})", DOUBLE, Leaf(DOUBLE)),
        Operator("({0} {1} {2})", INTEGER, ("+", "*"), DOUBLE),
        Operator("({0} {1})", DOUBLE, ("* 0", "* 1", "+ 0", "% 1", "/ 2", "* -1")),
        Operator("({0} - {0})", DOUBLE),
        Operator("(-{0})", DOUBLE),
        Operator("{0}({1})", (*ROUNDING, "abs"), DOUBLE),
        Operator("CAST({0} AS DOUBLE)", INTEGER),
    ],
    WIDE_DOUBLE: [
        Operator("({0} {1} {2})", WIDE_DOUBLE, ("+", "-", "*"), WIDE_DOUBLE),
        Operator("({0} / NULLIF({1}, 0))", WIDE_DOUBLE, WIDE_DOUBLE),
        Operator("CAST({0} AS DOUBLE)", WIDE_INTEGER),
    ],
    DECIMAL: [
        *[Operator("({0} {1} {2})", DECIMAL, SIGN, DECIMAL)] * 2,
        *[Operator("({0} {1} {2})", DECIMAL, ("+", "-", "*"), FRACTION)] * 2,
        # DuckDB keeps a product within 18 digits unless an operand is wider.
        Operator("({0} * {1})", DECIMAL, Leaf(DECIMAL), duckdb="(({0} + 0::DECIMAL(19, 0)) * {1})"),
        Operator("({0} {1} {2})", DECIMAL, ("+", "-", "*"), Leaf(INTEGER)),
        Operator("({0} {1})", DECIMAL, ("* 0", "* 1", "% 1", "% 0.25")),
        Operator("(-{0})", DECIMAL),
        Operator("{0}({1})", (*ROUNDING, "abs"), DECIMAL, duckdb=at_full_scale("{0}({1})")),
        Operator("round({0}, {1})", DECIMAL, ("0", "1", "2"), duckdb=at_full_scale("round({0}, {1})")),
        Operator("COALESCE({0}, {1})", DECIMAL, FRACTION),
        Operator("CAST({0} AS DECIMAL(14, {1}))", DECIMAL, ("0", "1", "4")),
        Operator("CAST({0} AS DECIMAL(12, 2))", INTEGER),
    ],
    WIDE_DECIMAL: [
        Operator("({0} {1} {2})", WIDE_DECIMAL, SIGN, WIDE_DECIMAL),
        Operator("({0} {1} {2})", WIDE_DECIMAL, SIGN, LONG_FRACTION),
        Operator(
            "CAST({0} * {1} AS DECIMAL(38, 10))",
            Leaf(WIDE_DECIMAL),
            ("2", "0.5", "1.1"),
            duckdb="CAST(({0} + 0::DECIMAL(19, 0)) * {1} AS DECIMAL(38, 10))",
        ),
        Operator("{0}({1})", ROUNDING, WIDE_DECIMAL, duckdb=at_full_scale("{0}({1})")),
        Operator("round({0}, 1)", WIDE_DECIMAL, duckdb=at_full_scale("round({0}, 1)")),
        Operator("CAST({0} AS DECIMAL(22, 2))", WIDE_INTEGER),
    ],
    STRING: [
        Operator("({0} || {1})", STRING, STRING),
        Operator("{0}({1})", ("upper", "lower"), STRING),
        Operator("substr({0}, {1}, {2})", STRING, ("1", "2"), ("0", "1", "2")),
        Operator("replace({0}, 'a', {1})", STRING, Leaf(STRING)),
        Operator("CAST({0} AS STRING)", WIDE_INTEGER),
    ],
    DATE: [
        *[Operator("({0} {1} {2})", DATE, SIGN, CALENDAR_INTERVAL, duckdb="CAST({0} {1} {2} AS DATE)")] * 2,
        Operator("CAST({0} AS DATE)", TIMESTAMP),
        Operator("CAST({0} AT TIME ZONE {1} AS DATE)", TIMESTAMP, ZONE),
    ],
    TIMESTAMP: [
        *[Operator("({0} {1} {2})", TIMESTAMP, SIGN, CALENDAR_INTERVAL + CLOCK_INTERVAL)] * 2,
        Operator("({0} {1} {2})", DATE, SIGN, CLOCK_INTERVAL, duckdb="(CAST({0} AS TIMESTAMPTZ) {1} {2})"),
        Operator("CAST({0} AS TIMESTAMP)", DATE, duckdb="CAST({0} AS TIMESTAMPTZ)"),
        Operator("date_trunc('{0}', {1})", UNIT, TIMESTAMP),
        Operator("(({0} AT TIME ZONE {1}) AT TIME ZONE 'UTC')", TIMESTAMP, ZONE),
    ],
    Type.WIDE_DATE: [Operator("CAST({0} AS DATE)", Type.WIDE_TIMESTAMP)],
    Type.WIDE_TIMESTAMP: [Operator("date_trunc('{0}', {1})", ("hour", "day", "month"), Type.WIDE_TIMESTAMP)],
    ARRAY: [Operator("CASE WHEN {0} THEN {1} END", BOOLEAN, ARRAY)],
    Type.APPROXIMATE: [
        Operator("({0} / NULLIF({1}, 0))", DECIMAL, DECIMAL),
        Operator("({0} / {1})", WIDE_DECIMAL, DIVISOR + FRACTION),
        Operator("CAST({0} AS DOUBLE)", WIDE_DECIMAL),
        Operator("extract(epoch FROM {0} - {1})", TIMESTAMP, TIMESTAMP),
    ],
}
