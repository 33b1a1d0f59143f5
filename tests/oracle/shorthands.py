"""Random queries in the syntax that analysts bring from DuckDB and Spark."""

from dataclasses import replace

from expressions import Scope
from operators import COMPARISON
from queries import QueryGenerator
from tables import Column
from tree import EMPTY, Node, Type, clauses, joined, optional, sql

ASOF_TYPES = (Type.INTEGER, Type.DATE, Type.TIMESTAMP, Type.DECIMAL, Type.STRING)


class ShorthandGenerator(QueryGenerator):
    def shorthand(self, scope: Scope) -> Node:
        makers = [self.asof_join, self.pivot, self.unpivot, self.reused_aliases, self.from_first, self.exploded]
        return self.random.choice(makers)(scope)

    def subquery_of(self, scope: Scope, *types: Type) -> tuple[Node, tuple[Column, ...]]:
        """A query whose columns the shrinker leaves alone, since the query around it names them."""
        outputs = self.outputs(*types)
        block = self.plain_block(outputs, scope)
        items = [sql(f"{{0}} AS {output.name}", item) for item, output in zip(block.items, outputs, strict=True)]
        return sql("SELECT {0} {1}", joined(", ", items), block.clauses), outputs

    def asof_join(self, scope: Scope) -> Node:
        """The right side has nothing but its key and time, so it does not matter which of two equal rows matches."""
        types = (self.comparable_type(scope), self.random.choice(ASOF_TYPES))
        left, (left_key, left_time) = self.subquery_of(scope, *types)
        right, (right_key, right_time) = self.subquery_of(scope, *types)
        times = [left_time.name, right_time.name]
        self.random.shuffle(times)
        condition = f" {self.random.choice(['<', '<=', '>', '>='])} ".join(times)
        columns = f"{left_key.name}, {left_time.name}, {right_time.name}"
        if self.chance(0.7):
            condition += f" AND {left_key.name} = {right_key.name}"
            columns += f", {right_key.name}"
        kind = self.random.choice(["", "LEFT "])
        return sql(f"SELECT {columns} FROM ({{0}}) l ASOF {kind}JOIN ({{1}}) r ON {condition}", left, right)

    def pivot(self, scope: Scope) -> Node:
        source, (group, key, value) = self.subquery_of(scope, self.comparable_type(scope), Type.INTEGER, Type.INTEGER)
        call = f"{self.random.choice(['min', 'max', 'count'])}({value.name})"
        templates = [
            f"SELECT * FROM ({{0}}) PIVOT ({call} FOR {key.name} IN (0, 1, 2))",
            f"PIVOT ({{0}}) ON {key.name} IN (1, 3) USING {call}, count(*) GROUP BY {group.name}",
        ]
        return sql(self.random.choice(templates), source)

    def unpivot(self, scope: Scope) -> Node:
        type = self.comparable_type(scope)
        source, (_, first, second) = self.subquery_of(scope, Type.INTEGER, type, type)
        names = f"{first.name}, {second.name}"
        templates = [
            f"SELECT * FROM ({{0}}) UNPIVOT {self.random.choice(['', 'INCLUDE NULLS '])}(v FOR k IN ({names}))",
            f"UNPIVOT ({{0}}) ON {names} INTO NAME k VALUE v",
        ]
        return sql(self.random.choice(templates), source)

    def reused_aliases(self, scope: Scope) -> Node:
        from_clause, scope = self.from_clause(scope, joins=0)
        # DuckDB cannot reuse an alias that has a subquery.
        self.nested_queries_left = 0
        first, second = self.outputs(self.comparable_type(scope), self.comparable_type(scope))
        aliased = replace(scope, local=(Node(first.name, type=first.type, is_column=True),) * 4)
        items = [self.expression(first.type, scope, 1), self.expression(second.type, aliased, 1)]
        where = optional("WHERE {0}", self.predicate(aliased, 1))
        template = f"SELECT {{0}} AS {first.name}, {{1}} AS {second.name}, {{2}} {{3}}"
        return sql(template, *items, from_clause, where)

    def from_first(self, scope: Scope) -> Node:
        source, _ = self.subquery_of(scope, Type.INTEGER, Type.INTEGER, self.comparable_type(scope))
        if self.chance(0.5):
            return sql(f"FROM ({{0}}) SELECT {self.random.choice(['min', 'max', 'count'])}(COLUMNS(*))", source)
        order = sql(f"ORDER BY ALL{self.random.choice(['', ' DESC'])}")
        where = optional("WHERE COLUMNS(*) IS NOT NULL") if self.chance(0.3) else EMPTY
        return clauses(sql("FROM ({0})", source), where, replace(order, orders_result=True), self.limit())

    def exploded(self, scope: Scope) -> Node:
        source, (key, array) = self.subquery_of(scope, Type.INTEGER, Type.ARRAY)
        numbered = f"unnest({array.name}) WITH ORDINALITY AS u(x, n)"
        test = f"x {self.random.choice(COMPARISON)} {key.name} OR x IS NULL"
        spellings = [
            (f", {numbered}", "n", f", {numbered}"),
            (f" LATERAL VIEW posexplode({array.name}) u AS n, x", "n + 1", f", {numbered}"),
            (f" LATERAL VIEW OUTER posexplode({array.name}) u AS n, x", "n + 1", f" LEFT JOIN {numbered} ON true"),
        ]
        ours, position, theirs = self.random.choice(spellings)
        return sql(
            f"SELECT {key.name}, x, {position} AS at_position FROM ({{0}}) s{ours} WHERE {test}",
            source,
            duckdb=f"SELECT {key.name}, x, n FROM ({{0}}) s{theirs} WHERE {test}",
        )
