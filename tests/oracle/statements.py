"""Random statements by topic, and the case that a seed stands for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from expressions import Relation, Scope, column_references
from operators import COMPARISON
from queries import Block, Outputs, Source, as_query, for_output, select_list
from shorthands import ShorthandGenerator
from tables import StoredColumn, Table, random_rows, random_table
from tree import EMPTY, Dialect, Node, Type, clauses, joined, optional, sql


@dataclass(frozen=True)
class Statement:
    tree: Node
    # The table that the statement changes. Its answer is then that table's rows afterwards.
    target: str | None = None
    # If true, a scalar subquery may give two rows, and the right answer is then an error.
    may_fail: bool = False

    @property
    def is_ordered(self) -> bool:
        return any(node.orders_result for node in self.tree.walk())

    def mentions(self, name: str) -> bool:
        return re.search(rf"\b{name}\b", self.tree.render(Dialect.LAKESH)) is not None


@dataclass(frozen=True)
class Case:
    tables: tuple[Table, ...]
    statements: tuple[Statement, ...]
    # SET statements for lakesh, which must not change any answer.
    settings: tuple[str, ...]


class StatementGenerator(ShorthandGenerator):
    """Makes one statement."""

    def __init__(self, random: Random, tables: tuple[Table, ...], topic: "Topic") -> None:
        super().__init__(random, random.choice(topic.nested_queries), topic.favoured_types)
        self.tables = tables
        self.scope = Scope(tuple(Relation(table.name, table.columns) for table in tables))

    # Queries

    def result_columns(self, are_comparable: bool = False) -> Outputs:
        types = [self.comparable_type(self.scope) for _ in range(self.random.randint(1, 3))]
        if not are_comparable and self.chance(0.25):
            types.append(self.random.choice([Type.APPROXIMATE, Type.APPROXIMATE, Type.ARRAY]))
        return self.outputs(*types)

    def result_order(self, keys: Node) -> Node:
        limit = self.limit() if self.chance(0.5) else EMPTY
        return replace(optional("ORDER BY {0}", clauses(keys, limit)), orders_result=True)

    def finish(self, block: Block, outputs: Outputs) -> Statement:
        """Makes a statement of a block, and sometimes sorts it."""
        if not all(output.type.is_comparable for output in outputs) or self.chance(0.65):
            return Statement(self.select(block, outputs))
        keys = self.total_order(outputs)
        has_hidden_key = bool(block.scope.columns) and self.chance(0.4)
        if has_hidden_key:
            keys = joined(", ", [optional("{0}", self.sort_key(self.key(block.scope))), keys])
        select = self.select(block, outputs, may_be_distinct=not has_hidden_key)
        return Statement(clauses(select, self.result_order(keys)))

    def expression_query(self) -> Statement:
        outputs = self.result_columns()
        rows, scope = self.rows(self.scope, joins=0)
        items = [self.expression(output.type, scope, self.random.randint(1, 3)) for output in outputs]
        return self.finish(Block(items, rows, scope), outputs)

    def filter_query(self) -> Statement:
        from_clause, scope = self.from_clause(self.scope, joins=0)
        where = optional("WHERE {0}", self.predicate(scope, self.random.randint(0, 3)))
        return Statement(clauses(sql("SELECT *"), from_clause, where))

    def subquery_query(self) -> Statement:
        """A query that is sure to have a subquery. Those of other topics have them in more places, by chance."""
        if self.chance(0.04):
            return self.unguarded_scalar_subquery()
        from_clause, scope = self.from_clause(self.scope, joins=int(self.chance(0.15)))
        items = [self.comparable_column(scope.columns) for _ in range(2)]
        where = EMPTY
        if self.chance(0.4):
            condition = self.subquery(Type.BOOLEAN, scope)
            if self.chance(0.4):
                template = self.random.choice(["{0} OR {1}", "{0} AND {1}", "NOT ({0} AND {1})"])
                condition = sql(template, condition, self.expression(Type.BOOLEAN, scope, 0), type=Type.BOOLEAN)
            where = optional("WHERE {0}", condition)
        else:
            type = self.random.choice([Type.BOOLEAN] * 4 + [self.comparable_type(scope)] * 5 + [Type.ARRAY])
            items.append(self.subquery(type, scope))
        outputs = self.outputs(*(item.type for item in items if item.type))
        return self.finish(Block(items, clauses(from_clause, where), scope), outputs)

    def unguarded_scalar_subquery(self) -> Statement:
        """Every outer row needs the subquery's value, so no order of evaluation avoids the error for two rows."""
        outer = self.random.choice(self.tables).name
        inner = self.random.choice(self.tables).name
        condition = f"b.i {self.random.choice(COMPARISON)} a.j AND b.s = a.s"
        text = f"SELECT a.j, (SELECT b.j FROM {inner} AS b WHERE {condition}) AS found FROM {outer} AS a"
        return Statement(sql(text), may_fail=True)

    def join_query(self) -> Statement:
        outputs = self.result_columns()
        return self.finish(self.plain_block(outputs, self.scope, joins=self.random.choice([1, 1, 2])), outputs)

    def grouping_query(self) -> Statement:
        outputs = self.result_columns()
        make = self.grouped_block if self.chance(0.75) else self.total_block
        return self.finish(make(outputs, self.scope), outputs)

    def window_query(self) -> Statement:
        outputs = self.result_columns()
        return self.finish(self.window_block(outputs, self.scope), outputs)

    def set_query(self) -> Statement:
        outputs = self.result_columns(are_comparable=True)[:2]
        order = self.result_order(self.total_order(outputs)) if self.chance(0.3) else EMPTY
        return Statement(clauses(self.set_operation(outputs, self.scope), order))

    def with_statement(self) -> Statement:
        return Statement(self.with_query(self.result_columns(are_comparable=True), self.scope))

    def shorthand_query(self) -> Statement:
        return Statement(self.shorthand(self.scope))

    def order_query(self) -> Statement:
        """A query that only filters, projects and limits a sorted one keeps its order. DuckDB is told to sort again."""
        outputs = self.result_columns(are_comparable=True)
        if self.chance(0.25):
            return Statement(self.distinct_on(outputs, self.scope))
        keys = self.total_order(outputs)
        inner_limit = self.limit() if self.chance(0.3) else EMPTY
        inner = clauses(self.query_body(outputs, self.scope), sql("ORDER BY {0}", keys), inner_limit)
        self.nested_queries_left = 0
        scope = replace(self.scope, columns=column_references("sorted", outputs))
        where = optional("WHERE {0}", self.predicate(scope, 0)) if self.chance(0.5) else EMPTY
        order = Node("", (keys,), duckdb_template="ORDER BY {0}", orders_result=True)
        tail = clauses(where, order, self.limit() if self.chance(0.6) else EMPTY)
        kept = self.random.sample(outputs, self.random.randint(1, len(outputs)))
        names = joined(", ", [for_output(output.name, output) for output in kept])
        templates = ["SELECT {0} FROM ({1}) AS sorted {2}", "WITH sorted AS ({1}) SELECT {0} FROM sorted {2}"]
        return Statement(sql(self.random.choice(templates), names, inner, tail))

    # Changes

    def change(self) -> Statement:
        table = self.random.choice(self.tables)
        target = self.named_source(Relation(table.name, table.columns))
        make = self.random.choices([self.update, self.delete, self.merge, self.insert], weights=[3, 2, 3, 3])[0]
        return Statement(make(table, target), target=table.name)

    def insert(self, table: Table, target: Source) -> Node:
        """New rows, so that deletions do not leave the tables empty."""
        return table.insert(random_rows(self.random, table.columns, self.random.randint(2, 4)))

    def stored_value(self, column: StoredColumn, scope: Scope) -> Node:
        return sql(column.assignment, self.expression(column.type, scope, 1))

    def assignments(self, table: Table, scope: Scope) -> Node:
        columns = self.random.sample(table.columns, self.random.randint(1, 2))
        return joined(
            ", ", [optional(f"{column.name} = {{0}}", self.stored_value(column, scope)) for column in columns]
        )

    def keyed_source(self, target: Source) -> tuple[Source, Node]:
        """A source, and a condition by which no target row matches two of its rows."""
        alias = self.new_name("a")
        outputs = self.outputs(Type.INTEGER, Type.INTEGER, self.comparable_type(self.scope))
        rows, scope = self.rows(self.scope)
        key = self.random.choice([column for column in scope.columns if column.type is Type.INTEGER])
        items = [key, *(self.aggregate(output.type, scope) for output in outputs[1:])]
        query = as_query(sql("SELECT {0} {1} GROUP BY {2}", select_list(items, outputs), rows, key), outputs)
        source = Source(sql(f"({{0}}) AS {alias}", query), column_references(alias, outputs))
        target_key = self.random.choice([column for column in target.columns if column.type is Type.INTEGER])
        operator = self.random.choice(["=", "=", "=", "IS NOT DISTINCT FROM"])
        match = sql(f"({{0}} {operator} {{1}})", target_key, source.columns[0])
        if self.chance(0.3):
            both = replace(self.scope, columns=target.columns + source.columns)
            match = clauses(match, optional("AND {0}", self.expression(Type.BOOLEAN, both, 0)))
        return source, match

    def update(self, table: Table, target: Source) -> Node:
        if self.chance(0.2):
            source, match = self.keyed_source(target)
            scope = replace(self.scope, columns=target.columns + source.columns)
            tail = sql("FROM {0} WHERE {1}", source.node, match)
        else:
            scope = replace(self.scope, columns=target.columns)
            tail = optional("WHERE {0}", self.expression(Type.BOOLEAN, scope, 1)) if self.chance(0.85) else EMPTY
        return clauses(sql("UPDATE {0} SET {1}", target.node, self.assignments(table, scope)), tail)

    def delete(self, table: Table, target: Source) -> Node:
        if self.chance(0.15):
            source, match = self.keyed_source(target)
            return sql("DELETE FROM {0} USING {1} WHERE {2}", target.node, source.node, match)
        scope = replace(self.scope, columns=target.columns)
        condition = self.expression(Type.BOOLEAN, scope, 2)
        if self.chance(0.5):
            condition = sql("{0} AND {1}", condition, self.predicate(scope, 0), type=Type.BOOLEAN)
        verb = "ERASE" if self.chance(0.25) else "DELETE"
        return sql(f"{verb} FROM {{0}} WHERE {{1}}", target.node, condition, duckdb="DELETE FROM {0} WHERE {1}")

    def merge(self, table: Table, target: Source) -> Node:
        source, match = self.keyed_source(target)
        both = replace(self.scope, columns=target.columns + source.columns)
        source_only = replace(self.scope, columns=source.columns)
        target_only = replace(self.scope, columns=target.columns)
        whens = []
        if self.chance(0.3):
            whens.append(self.when("MATCHED", both, sql("DELETE"), needs_condition=True))
        if self.chance(0.75):
            whens.append(self.when("MATCHED", both, sql("UPDATE SET {0}", self.assignments(table, both))))
        if not whens or self.chance(0.5):
            columns = self.random.sample(table.columns, 3)
            names = ", ".join(column.name for column in columns)
            values = joined(", ", [self.stored_value(column, source_only) for column in columns])
            whens.append(self.when("NOT MATCHED", source_only, sql(f"INSERT ({names}) VALUES ({{0}})", values)))
        if self.chance(0.3):
            action = sql("DELETE") if self.chance(0.4) else sql("UPDATE SET {0}", self.assignments(table, target_only))
            whens.append(self.when("NOT MATCHED BY SOURCE", target_only, action))
        return sql("MERGE INTO {0} USING {1} ON {2} {3}", target.node, source.node, match, clauses(*whens))

    def when(self, kind: str, scope: Scope, action: Node, needs_condition: bool = False) -> Node:
        if needs_condition or self.chance(0.4):
            return optional(f"WHEN {kind} AND {{0}} THEN {{1}}", self.expression(Type.BOOLEAN, scope, 0), action)
        return optional(f"WHEN {kind} THEN {{0}}", action)


@dataclass(frozen=True)
class Topic:
    make: Callable[[StatementGenerator], Statement]
    # The topic's share of a mixed case, in percent.
    weight: int
    # The most queries that a statement may nest is one of these.
    nested_queries: tuple[int, ...] = (0, 0, 1, 2)
    favoured_types: tuple[Type, ...] = ()


NUMBERS = (Type.DECIMAL, Type.DECIMAL, Type.WIDE_DECIMAL, Type.DOUBLE, Type.WIDE_DOUBLE, Type.WIDE_INTEGER)
TOPICS = {
    "expressions": Topic(StatementGenerator.expression_query, 6),
    "filters": Topic(StatementGenerator.filter_query, 8),
    "numbers": Topic(StatementGenerator.expression_query, 5, (0,), NUMBERS),
    "times": Topic(StatementGenerator.expression_query, 4, (0,), (Type.DATE, Type.TIMESTAMP, Type.INTEGER)),
    "shorthands": Topic(StatementGenerator.shorthand_query, 7, (0, 0, 1)),
    "subqueries": Topic(StatementGenerator.subquery_query, 18, (0, 1, 2, 3)),
    "joins": Topic(StatementGenerator.join_query, 10),
    "grouping": Topic(StatementGenerator.grouping_query, 10),
    "windows": Topic(StatementGenerator.window_query, 7),
    "sets": Topic(StatementGenerator.set_query, 5),
    "with": Topic(StatementGenerator.with_statement, 5),
    "order": Topic(StatementGenerator.order_query, 4),
    "changes": Topic(StatementGenerator.change, 11, (0, 1, 2, 3)),
}


def generate_case(seed: int, topic_name: str | None) -> Case:
    random = Random(seed)
    tables = tuple(random_table(random, f"t{number}") for number in range(1, random.randint(2, 4) + 1))
    settings = (
        f"SET datafusion.execution.target_partitions = {random.choice([1, 1, 2, 3, 4])}",
        f"SET datafusion.execution.batch_size = {random.choice([1, 2, 3, 7, 8192, 8192, 8192])}",
    )
    topics = [TOPICS[topic_name]] if topic_name else list(TOPICS.values())
    chosen = random.choices(topics, weights=[topic.weight for topic in topics], k=random.randint(50, 100))
    statements = tuple(topic.make(StatementGenerator(random, tables, topic)) for topic in chosen)
    return Case(tables, statements, settings)
