"""Random aggregate and window function calls."""

import re
from dataclasses import dataclass, replace

from expressions import ExpressionGenerator, Scope
from operators import Operator, at_full_scale
from tree import EMPTY, Node, Type, clauses, joined, optional, sql

DIRECTIONS = ("", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST")
DISTINCT = ("", "", "DISTINCT ")
FRACTIONS = ("0", "0.25", "0.5", "0.95", "1")

# With min and max, these serve both as aggregates and over windows.
AGGREGATES: dict[Type, list[Operator]] = {
    Type.BOOLEAN: [Operator("{0}({1})", ("bool_and", "bool_or"), Type.BOOLEAN)],
    Type.INTEGER: [
        *[Operator("count(*)"), Operator("sum({0})", Type.INTEGER)] * 2,
        Operator("count({0})", Type.INTEGER),
        Operator("count({0})", Type.STRING),
        Operator("count_if({0} IS TRUE)", Type.BOOLEAN),
    ],
    Type.DOUBLE: [Operator("sum({0})", Type.DOUBLE)],
    Type.DECIMAL: [Operator("sum({0})", Type.DECIMAL)],
    Type.WIDE_DECIMAL: [Operator("sum({0})", Type.WIDE_DECIMAL)],
    Type.APPROXIMATE: [Operator("avg({0})", type) for type in (Type.INTEGER, Type.DOUBLE, Type.DECIMAL)],
}
GROUP_ONLY_AGGREGATES: dict[Type, list[Operator]] = {
    Type.INTEGER: [
        Operator("sum(DISTINCT {0})", Type.INTEGER),
        Operator("quantile_disc({0}, {1})", Type.INTEGER, FRACTIONS),
        # Rows that tie have one value.
        Operator("{0}({1} % 3, {1})", ("arg_max", "arg_min"), Type.INTEGER),
        *[Operator("count(DISTINCT {0})", type) for type in (Type.INTEGER, Type.STRING, Type.DOUBLE)],
    ],
    Type.DOUBLE: [Operator("sum(DISTINCT {0})", Type.DOUBLE)],
    Type.DECIMAL: [Operator("sum(DISTINCT {0})", Type.DECIMAL)],
    Type.STRING: [Operator("string_agg({0}{1}, ',' ORDER BY {1}{2})", DISTINCT, Type.STRING, DIRECTIONS)],
    Type.ARRAY: [
        Operator("array_agg({0}{1} ORDER BY {1}{2})", DISTINCT, Type.INTEGER, DIRECTIONS),
        Operator("{0}({1}, 2)", ("min", "max"), Type.INTEGER),
    ],
    Type.APPROXIMATE: [
        Operator("avg(DISTINCT {0})", Type.INTEGER),
        Operator("median({0})", Type.INTEGER),
        Operator("quantile_cont({0}, {1})", Type.INTEGER, FRACTIONS),
        Operator("median(CAST({0} AS DOUBLE))", Type.DECIMAL),
        Operator("percentile_cont({0}) WITHIN GROUP (ORDER BY {1}{2})", FRACTIONS, Type.INTEGER, ("", " DESC")),
    ],
}

# DuckDB sums integers to a HUGEINT, which would spread to whatever it meets.
DUCKDB_RESULTS = {
    Type.INTEGER: "CAST({0} AS BIGINT)",
    Type.DECIMAL: at_full_scale("{0}"),
    Type.WIDE_DECIMAL: at_full_scale("{0}"),
}

FRAME_BOUNDS = (
    "UNBOUNDED PRECEDING",
    "2 PRECEDING",
    "1 PRECEDING",
    "CURRENT ROW",
    "1 FOLLOWING",
    "3 FOLLOWING",
    "UNBOUNDED FOLLOWING",
)
INTERVAL_BOUNDS = tuple(re.sub(r"^(\d)", r"INTERVAL \1 DAY", bound) for bound in FRAME_BOUNDS)
EXCLUSIONS = ("CURRENT ROW", "GROUP", "TIES", "NO OTHERS")


@dataclass(frozen=True)
class WindowCall:
    call: Node
    # The entry that the call needs in the WINDOW clause, if it names its window.
    definition: Node | None


def typed_call(call: Node, type: Type) -> Node:
    return sql("{0}", call, type=type, duckdb=DUCKDB_RESULTS.get(type))


class AggregateGenerator(ExpressionGenerator):
    def aggregate(self, type: Type, scope: Scope) -> Node:
        """An aggregate over the rows of the current query."""
        operators = AGGREGATES.get(type, []) + GROUP_ONLY_AGGREGATES.get(type, [])
        call = self.aggregate_call(operators, type, scope)
        if self.chance(0.15):
            condition = self.expression(Type.BOOLEAN, scope.uncorrelated(), 0)
            call = clauses(call, optional("FILTER (WHERE {0})", condition))
        return typed_call(call, type)

    def aggregate_call(self, operators: list[Operator], type: Type, scope: Scope) -> Node:
        if type.is_comparable and (not operators or self.chance(0.3)):
            operators = [Operator("{0}({1})", ("min", "max"), type)]
        operator = self.random.choice(operators)
        operands = [
            self.argument(operand, scope) if isinstance(operand, Type) else self.operand(operand, scope, 0)
            for operand in operator.operands
        ]
        return sql(operator.template, *operands)

    def argument(self, type: Type, scope: Scope) -> Node:
        """An aggregate of outer columns alone would belong to the outer query, so they come with an own column."""
        own = [column for column in scope.columns if column.type is type]
        outer = [column for column in scope.outer if column.type is type and column.is_column]
        if own and outer and self.chance(0.25):
            template = "({0} + {1})" if type is Type.INTEGER else "COALESCE({0}, {1})"
            return sql(template, self.random.choice(own), self.random.choice(outer), type=type)
        argument = self.expression(type, scope.uncorrelated(), self.random.choice([0, 0, 1]))
        if any(node in scope.columns for node in argument.walk()):
            return argument
        # A constant is refused as a sort key within an aggregate, so make it depend on the row.
        column = self.comparable_column(scope.columns)
        return sql("CASE WHEN {0} IS NOT NULL THEN {1} END", column, argument, type=type)

    def sort_key(self, key: Node) -> Node:
        return sql("{0}" + self.random.choice(DIRECTIONS), key)

    def frame(self, unit: str, bounds: tuple[str, ...] = FRAME_BOUNDS) -> Node:
        start = self.random.randrange(len(bounds) - 1)
        end = self.random.randrange(max(start, 1), len(bounds))
        exclusion = optional(f"EXCLUDE {self.random.choice(EXCLUSIONS)}") if self.chance(0.25) else EMPTY
        return optional(f"{unit} BETWEEN {bounds[start]} AND {bounds[end]} {{0}}", exclusion)

    def peer_window(self, type: Type, scope: Scope) -> WindowCall:
        """A call that gives the same value to rows that tie in the window's order."""
        key = self.comparable_column(scope.columns)
        order = sql("ORDER BY {0}", self.sort_key(key))
        if type is Type.INTEGER and self.chance(0.35):
            return self.over(sql(self.random.choice(["rank()", "dense_rank()"])), type, scope, order, EMPTY)
        if type is Type.APPROXIMATE and self.chance(0.35):
            return self.over(sql(self.random.choice(["percent_rank()", "cume_dist()"])), type, scope, order, EMPTY)
        call = self.aggregate_call(AGGREGATES.get(type, []), type, scope)
        if self.chance(0.4):
            return self.over(call, type, scope, self.random.choice([order, EMPTY]), EMPTY)
        unit = self.random.choice(["RANGE", "GROUPS"])
        bounds: tuple[str, ...] = FRAME_BOUNDS[::3]
        if unit == "GROUPS" or key.type in (Type.INTEGER, Type.DECIMAL):
            bounds = FRAME_BOUNDS
        elif key.type in (Type.DATE, Type.TIMESTAMP):
            bounds = INTERVAL_BOUNDS
        return self.over(call, type, scope, order, self.frame(unit, bounds))

    def positional_window(self, type: Type, scope: Scope) -> WindowCall:
        """A call that depends on each row's position.

        It sorts by every column in scope, so only equal rows tie, and it does not matter which of them comes first.
        That holds for one such call in a query: two might number the same equal rows in different orders.
        """
        keys = self.random.sample(scope.columns, len(scope.columns))
        order = sql("ORDER BY {0}", joined(", ", [self.sort_key(key) for key in keys]))
        if type is Type.INTEGER and self.chance(0.4):
            return self.over(sql(self.random.choice(["row_number()", "ntile(3)"])), type, scope, order, EMPTY)
        if self.chance(0.4):
            call = self.aggregate_call(AGGREGATES.get(type, []), type, scope)
            return self.over(call, type, scope, order, self.frame("ROWS"))
        argument = self.argument(type, scope)
        if self.chance(0.5):
            template = self.random.choice(["lag({0})", "lead({0})", "lag({0}, 2)", "lead({0}, 0)"])
            return self.over(sql(template, argument), type, scope, order, EMPTY)
        template = self.random.choice(["first_value({0})", "last_value({0})", "nth_value({0}, 2)"])
        return self.over(sql(template, argument), type, scope, order, self.frame("ROWS"))

    def over(self, function: Node, type: Type, scope: Scope, order: Node, frame: Node) -> WindowCall:
        partition = optional("PARTITION BY {0}", self.key(replace(scope, local=()))) if self.chance(0.5) else EMPTY
        if self.chance(0.75):
            call = sql("{0} OVER ({1})", function, clauses(partition, order, frame))
            return WindowCall(typed_call(call, type), None)
        name = sql(self.new_name("w"))
        if self.chance(0.5):
            call = sql("{0} OVER {1}", function, name)
            window = clauses(partition, order, frame)
        else:
            call = sql("{0} OVER ({1})", function, clauses(name, order, frame))
            window = partition
        return WindowCall(typed_call(call, type), optional("{0} AS ({1})", name, window))
