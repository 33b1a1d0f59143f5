"""Random queries: FROM clauses, SELECT blocks, set operations, WITH and subqueries.

Every query has exactly one right multiset of rows. Wherever order matters, as under LIMIT, the query sorts by all
its output columns, so that only equal rows tie.
"""

from dataclasses import dataclass, replace

from aggregates import DIRECTIONS, AggregateGenerator, typed_call
from expressions import Relation, Scope, column_references
from operators import COMPARISON
from tables import Column
from tree import EMPTY, Node, Type, clauses, joined, optional, sql

Outputs = tuple[Column, ...]

JOIN_KINDS = ("JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
SET_OPERATORS = ("UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")

# DuckDB does not give every row-value IN three-valued logic, so it gets the standard's definition.
ROW_IN_FOR_DUCKDB = (
    "({3}(SELECT CASE WHEN bool_or(is_equal) THEN TRUE WHEN count(*) = count(is_equal) THEN FALSE END "
    "FROM (SELECT {0} = x AND {1} = y AS is_equal FROM ({2}) AS candidates(x, y))))"
)


@dataclass(frozen=True)
class Source:
    """A FROM clause, or a part of one, and the columns that it offers."""

    node: Node
    columns: tuple[Node, ...]


@dataclass(frozen=True)
class Block:
    """A SELECT block, less the word SELECT and the names of its items."""

    items: list[Node]
    clauses: Node
    # What the items were made from.
    scope: Scope


def as_query(node: Node, outputs: Outputs) -> Node:
    return replace(node, outputs=tuple(output.name for output in outputs))


def for_output(template: str, output: Column, *children: Node) -> Node:
    return Node(template, children, output_name=output.name)


def select_list(items: list[Node], outputs: Outputs) -> Node:
    pairs = zip(items, outputs, strict=True)
    return joined(", ", [for_output(f"{{0}} AS {output.name}", output, item) for item, output in pairs])


class QueryGenerator(AggregateGenerator):
    def outputs(self, *types: Type) -> Outputs:
        return tuple(Column(self.new_name("c"), type) for type in types)

    def random_outputs(self, scope: Scope) -> Outputs:
        """Columns for a derived table or WITH query. One is an integer, so that there is something to join on."""
        types = [self.comparable_type(scope) for _ in range(self.random.randint(0, 2))]
        return self.outputs(Type.INTEGER, *types)

    # FROM

    def named_source(self, relation: Relation) -> Source:
        alias = self.new_name("a")
        return Source(sql(f"{relation.name} AS {alias}"), column_references(alias, relation.columns))

    def derived_table(self, scope: Scope) -> Source:
        alias = self.new_name("a")
        outputs = self.random_outputs(scope)
        return Source(sql(f"({{0}}) AS {alias}", self.query(outputs, scope)), column_references(alias, outputs))

    def source(self, scope: Scope) -> Source:
        if self.may_nest(0.15):
            return self.derived_table(scope)
        return self.named_source(self.random.choice(scope.relations))

    def from_clause(self, scope: Scope, joins: int) -> tuple[Node, Scope]:
        """A FROM clause, and the scope of the query that reads it."""
        if joins == 1 and self.chance(0.15):
            return self.using_join(scope)
        if joins == 1 and self.chance(0.1):
            return self.comma_join(scope)
        first = self.source(scope)
        parts = [sql("FROM {0}", first.node)]
        scope = replace(scope, columns=first.columns)
        for _ in range(joins):
            join = self.join(scope)
            parts.append(optional("{0}", join.node))
            scope = replace(scope, columns=scope.columns + join.columns)
        return clauses(*parts), scope

    def comma_join(self, scope: Scope) -> tuple[Node, Scope]:
        left = self.source(scope)
        right = self.source(scope)
        return sql("FROM {0}, {1}", left.node, right.node), replace(scope, columns=left.columns + right.columns)

    def using_join(self, scope: Scope) -> tuple[Node, Scope]:
        left_relation = self.random.choice(scope.relations)
        partners = [relation for relation in scope.relations if relation.columns[0] == left_relation.columns[0]]
        right_relation = self.random.choice(partners)
        shared = [column for column in left_relation.columns if column in right_relation.columns]
        shared = [column for column in shared if column.type.is_comparable]
        keys = self.random.sample(shared, min(len(shared), self.random.choice([1, 1, 2])))
        left = self.named_source(left_relation)
        right = self.named_source(right_relation)
        names = ", ".join(key.name for key in keys)
        node = sql(f"FROM {{0}} {self.random.choice(JOIN_KINDS)} {{1}} USING ({names})", left.node, right.node)
        # Without a table's name, a key means whichever side has a row.
        merged = tuple(Node(key.name, type=key.type, is_column=True) for key in keys)
        return node, replace(scope, columns=left.columns + right.columns, local=merged)

    def join(self, scope: Scope) -> Source:
        """One more source, joined to those whose columns are in scope."""
        arrays = [column for column in scope.columns + scope.outer if column.type is Type.ARRAY]
        if arrays and self.chance(0.2):
            return self.lateral_join(self.unnest(self.random.choice(arrays)), scope)
        if self.may_nest(0.35):
            right = self.derived_table(scope.nested())
            return self.lateral_join(replace(right, node=sql("LATERAL {0}", right.node)), scope)
        right = self.source(replace(scope, columns=()))
        if self.chance(0.08):
            return replace(right, node=sql("CROSS JOIN {0}", right.node))
        condition = self.join_condition(right, scope)
        if self.chance(0.1):
            join = f"{self.random.choice(['SEMI', 'ANTI'])} JOIN {{0}} ON {{1}}"
            return Source(sql(f"LEFT {join}", right.node, condition, duckdb=join), ())
        return replace(right, node=sql(f"{self.random.choice(JOIN_KINDS)} {{0}} ON {{1}}", right.node, condition))

    def unnest(self, array: Node) -> Source:
        alias = self.new_name("a")
        outputs = self.outputs(Type.INTEGER)
        return Source(sql(f"UNNEST({{0}}) AS {alias}({outputs[0].name})", array), column_references(alias, outputs))

    def lateral_join(self, right: Source, scope: Scope) -> Source:
        if self.chance(0.5):
            return replace(right, node=sql("CROSS JOIN {0}", right.node))
        condition = sql("TRUE") if self.chance(0.7) else self.link(scope.columns, right.columns)
        return replace(right, node=sql("LEFT JOIN {0} ON {1}", right.node, condition))

    def join_condition(self, right: Source, scope: Scope) -> Node:
        condition = self.link(scope.columns, right.columns)
        if self.chance(0.65):
            return condition
        extra = self.expression(Type.BOOLEAN, replace(scope, columns=scope.columns + right.columns), 0)
        connective = self.random.choice(["AND", "AND", "OR"])
        return sql(f"({{0}} {connective} {{1}})", condition, extra, type=Type.BOOLEAN)

    def rows(self, scope: Scope, joins: int | None = None) -> tuple[Node, Scope]:
        """FROM and WHERE, and the scope that they give."""
        if joins is None:
            joins = int(self.chance(0.22))
        from_clause, scope = self.from_clause(scope, joins)
        conditions = []
        if scope.outer and self.chance(0.75):
            conditions.append(self.link(scope.columns, scope.outer))
        if self.chance(0.25 if conditions else 0.3):
            conditions.append(self.expression(Type.BOOLEAN, scope, self.random.randint(0, 2)))
        if not conditions:
            return from_clause, scope
        condition = conditions[0]
        if len(conditions) == 2:
            connective = self.random.choice(["AND", "AND", "OR"])
            condition = sql(f"{{0}} {connective} {{1}}", *conditions, type=Type.BOOLEAN)
        return clauses(from_clause, optional("WHERE {0}", condition)), scope

    # SELECT

    def plain_block(self, outputs: Outputs, scope: Scope, joins: int | None = None) -> Block:
        rows, scope = self.rows(scope, joins)
        depths = [0, 0, 1] if scope.outer else [0, 1, 2]
        items = [self.expression(output.type, scope, self.random.choice(depths)) for output in outputs]
        return Block(items, rows, scope)

    def total_block(self, outputs: Outputs, scope: Scope) -> Block:
        """Aggregates without GROUP BY: one row, unless HAVING removes it."""
        rows, scope = self.rows(scope)
        items = [self.aggregate(output.type, scope) for output in outputs]
        totals = replace(scope, columns=(), local=tuple(items))
        if outputs[0].type.is_comparable and self.chance(0.25):
            template = "({0} + {1})" if outputs[0].type is Type.INTEGER else "COALESCE({0}, {1})"
            items[0] = sql(template, items[0], self.expression(outputs[0].type, totals, 0), type=outputs[0].type)
        return Block(items, clauses(rows, self.having(totals, 0.15)), totals)

    def grouped_block(self, outputs: Outputs, scope: Scope) -> Block:
        rows, scope = self.rows(scope)
        aggregates = [self.aggregate(output.type, scope) for output in outputs]
        keys = list(dict.fromkeys(self.comparable_column(scope.columns) for _ in range(self.random.randint(1, 2))))
        if self.chance(0.25):
            group_by = self.grouping_sets(keys)
            aggregates.append(typed_call(sql("grouping({0})", joined(", ", keys)), Type.INTEGER))
        else:
            if self.chance(0.3):
                keys[0] = self.expression_key(scope)
            group_by = joined(", ", keys)
        visible = [key for key in keys if key.is_column]
        if self.chance(0.25):
            # Even inside a subquery, an aggregate of this query's column belongs to this query.
            column = self.comparable_column(scope.columns)
            visible.append(sql(self.random.choice(["min({0})", "max({0})"]), column, type=column.type))
        local = [key for key in keys if not key.is_column] + aggregates
        groups = replace(scope, columns=tuple(visible), local=tuple(local))
        items = [self.expression(output.type, groups, self.random.choice([0, 0, 1])) for output in outputs]
        return Block(items, clauses(rows, sql("GROUP BY {0}", group_by), self.having(groups, 0.2)), groups)

    def expression_key(self, scope: Scope) -> Node:
        """A grouping key with no subquery in it, since engines need not see that two subqueries are the same."""
        nested_queries_left = self.nested_queries_left
        self.nested_queries_left = 0
        key = self.key(scope)
        self.nested_queries_left = nested_queries_left
        return key

    def grouping_sets(self, keys: list[Node]) -> Node:
        templates = ["ROLLUP ({0})", "CUBE ({0})", "GROUPING SETS (({0}), ())", "GROUPING SETS (({1}), ({0}))"]
        return sql(self.random.choice(templates), joined(", ", keys), keys[-1])

    def having(self, scope: Scope, probability: float) -> Node:
        if not self.chance(probability):
            return EMPTY
        return optional("HAVING {0}", self.expression(Type.BOOLEAN, scope, 1))

    def window_block(self, outputs: Outputs, scope: Scope) -> Block:
        rows, scope = self.rows(scope)
        # Few columns stay in scope, because a positional window sorts by all of them.
        columns = tuple(dict.fromkeys(self.comparable_column(scope.columns) for _ in range(4)))
        scope = replace(scope, columns=columns, local=())
        types = [output.type for output in outputs if output.type is not Type.ARRAY] or [Type.INTEGER]
        make_first = self.positional_window if self.chance(0.5) else self.peer_window
        windows = [make_first(types[-1], scope)]
        if self.chance(0.4):
            windows.append(self.peer_window(self.random.choice(types), scope))
        scope = replace(scope, local=tuple(window.call for window in windows))
        items = [self.expression(output.type, scope, 0) for output in outputs]
        if outputs[-1].type is types[-1]:
            items[-1] = windows[0].call
        parts = [rows]
        definitions = [window.definition for window in windows if window.definition]
        if definitions:
            parts.append(optional("WINDOW {0}", joined(", ", definitions)))
        if types[-1].is_comparable and self.chance(0.3):
            template = f"QUALIFY {{0}} {self.random.choice(COMPARISON)} {{1}}"
            parts.append(optional(template, windows[0].call, self.leaf(types[-1], scope)))
        return Block(items, clauses(*parts), scope)

    def block(self, outputs: Outputs, scope: Scope) -> Block:
        makers = [self.plain_block, self.total_block, self.grouped_block, self.window_block]
        make = self.random.choices(makers, weights=[60, 10, 18, 12])[0]
        return make(outputs, scope)

    def select(self, block: Block, outputs: Outputs, may_be_distinct: bool = True) -> Node:
        may_be_distinct = may_be_distinct and all(output.type.is_comparable for output in outputs)
        distinct = optional("DISTINCT") if may_be_distinct and self.chance(0.12) else EMPTY
        return as_query(clauses(sql("SELECT"), distinct, select_list(block.items, outputs), block.clauses), outputs)

    def distinct_on(self, outputs: Outputs, scope: Scope) -> Node:
        block = self.plain_block(outputs, scope)
        first = outputs[0].name
        keys = joined(", ", [sql(first), self.total_order(outputs[1:])])
        template = f"SELECT DISTINCT ON ({first}) {{0}} {{1}} ORDER BY {{2}}"
        return as_query(sql(template, select_list(block.items, outputs), block.clauses, keys), outputs)

    # Whole queries

    def total_order(self, outputs: Outputs) -> Node:
        shuffled = self.random.sample(outputs, len(outputs))
        return joined(", ", [for_output(output.name + self.random.choice(DIRECTIONS), output) for output in shuffled])

    def limit(self) -> Node:
        limit = f"LIMIT {self.random.choice([0, 1, 1, 1, 2, 2, 3, 3, 5, 8])}"
        offset = f"OFFSET {self.random.randint(1, 2)}"
        return optional(self.random.choice([limit, limit, limit, f"{limit} {offset}", offset]))

    def set_operation(self, outputs: Outputs, scope: Scope) -> Node:
        branches = []
        for _ in range(2):
            if self.may_nest(0.2):
                branches.append(sql("({0})", self.query(outputs, scope)))
            else:
                branches.append(self.select(self.block(outputs, scope), outputs))
        return as_query(sql(f"{{0}} {self.random.choice(SET_OPERATORS)} {{1}}", *branches), outputs)

    def query_body(self, outputs: Outputs, scope: Scope) -> Node:
        """A query that ORDER BY can follow."""
        if self.may_nest(0.2):
            return self.set_operation(outputs, scope)
        return self.select(self.block(outputs, scope), outputs)

    def query(self, outputs: Outputs, scope: Scope) -> Node:
        if self.may_nest(0.1):
            return self.with_query(outputs, scope)
        if len(outputs) > 1 and self.chance(0.08):
            return self.distinct_on(outputs, scope)
        body = self.query_body(outputs, scope)
        if self.chance(0.2):
            return as_query(
                clauses(body, optional("ORDER BY {0} {1}", self.total_order(outputs), self.limit())), outputs
            )
        return body

    def with_query(self, outputs: Outputs, scope: Scope) -> Node:
        definitions = []
        is_recursive = not scope.outer and self.chance(0.2)
        for position in range(self.random.choice([1, 1, 2])):
            name = self.new_name("q")
            if is_recursive and position == 0:
                columns = self.outputs(Type.INTEGER, Type.INTEGER)
                definitions.append(optional(f"{name} AS ({{0}})", self.recursion(name, columns, scope)))
            else:
                columns = self.random_outputs(scope)
                hint = self.random.choice(["", "", "MATERIALIZED ", "NOT MATERIALIZED "])
                definitions.append(optional(f"{name} AS {hint}({{0}})", self.query(columns, scope)))
            # Listed often, it is likely to be read, and sometimes twice.
            scope = replace(scope, relations=scope.relations + (Relation(name, columns),) * 8)
        keyword = "WITH RECURSIVE" if is_recursive else "WITH"
        if self.chance(0.4):
            body = self.select(self.plain_block(outputs, scope, joins=1), outputs)
        else:
            body = self.query_body(outputs, scope)
        return as_query(sql(f"{keyword} {{0}} {{1}}", joined(", ", definitions), body), outputs)

    def recursion(self, name: str, columns: Outputs, scope: Scope) -> Node:
        """The body of a recursive query. Its first column counts the rounds, and its second is computed."""
        round_name = columns[0].name
        value_name = columns[1].name
        rows, anchor_scope = self.rows(scope, joins=0)
        start = self.leaf(Type.INTEGER, anchor_scope)
        previous = Scope(scope.relations, local=column_references(name, columns))
        step = sql("({0} + {1})", previous.local[1], self.leaf(Type.INTEGER, previous), type=Type.INTEGER)
        template = (
            f"SELECT CAST(0 AS BIGINT) AS {round_name}, CAST({{0}} AS BIGINT) AS {value_name} {{1}} "
            f"{self.random.choice(['UNION', 'UNION ALL'])} "
            f"SELECT {round_name} + 1, CAST({{2}} % 5 AS BIGINT) FROM {name} WHERE {round_name} < 2"
        )
        return sql(template, start, rows, step)

    # Subqueries

    def subquery(self, type: Type, scope: Scope) -> Node:
        if type is Type.ARRAY:
            return self.array_subquery(scope)
        if type is Type.BOOLEAN and self.chance(0.92):
            makers = [self.exists, self.quantified_comparison, self.row_in, self.comparison_with_average]
            return self.random.choices(makers, weights=[30, 55, 10, 5])[0](scope)
        return self.scalar_subquery(type, scope)

    def scalar_subquery(self, type: Type, scope: Scope) -> Node:
        outputs = self.outputs(type)
        if not type.is_comparable or self.chance(0.6):
            return sql("({0})", self.select(self.total_block(outputs, scope.nested()), outputs), type=type)
        body = self.query_body(outputs, scope.nested())
        offset = optional(" OFFSET 1") if self.chance(0.25) else EMPTY
        return sql("({0} ORDER BY {1} LIMIT 1{2})", body, self.total_order(outputs), offset, type=type)

    def array_subquery(self, scope: Scope) -> Node:
        outputs = self.outputs(Type.INTEGER)
        body = self.query_body(outputs, scope.nested())
        duckdb = f"(SELECT COALESCE(list({outputs[0].name} ORDER BY {{1}}), []) FROM ({{0}}))"
        return sql("ARRAY({0} ORDER BY {1})", body, self.total_order(outputs), type=Type.ARRAY, duckdb=duckdb)

    def exists(self, scope: Scope) -> Node:
        query = self.query(self.outputs(Type.INTEGER), scope.nested())
        return sql(self.random.choice(["(EXISTS ({0}))", "(NOT EXISTS ({0}))"]), query, type=Type.BOOLEAN)

    def quantified_comparison(self, scope: Scope) -> Node:
        type = self.comparable_type(scope)
        comparison = self.random.choice(COMPARISON)
        operator = self.random.choice(["IN", "NOT IN", f"{comparison} ANY", f"{comparison} ALL"])
        operand = self.expression(type, scope, 0)
        query = self.query(self.outputs(type), scope.nested())
        return sql(f"({{0}} {operator} ({{1}}))", operand, query, type=Type.BOOLEAN)

    def row_in(self, scope: Scope) -> Node:
        types = [self.comparable_type(scope), Type.INTEGER]
        # DuckDB's spelling moves the operands into a subquery, so they must be values that one may use.
        operands = [self.leaf(type, replace(scope, local=())) for type in types]
        query = self.query(self.outputs(*types), scope.nested())
        negation = sql(self.random.choice(["", "NOT "]))
        return sql("(({0}, {1}) {3}IN ({2}))", *operands, query, negation, type=Type.BOOLEAN, duckdb=ROW_IN_FOR_DUCKDB)

    def comparison_with_average(self, scope: Scope) -> Node:
        """Rounding cannot carry an average of small integers across an integer, so this has one answer."""
        rows, inner = self.rows(scope.nested())
        template = f"({{0}} {self.random.choice(COMPARISON)} (SELECT avg({{1}}) {{2}}))"
        operand = self.leaf(Type.INTEGER, scope)
        return sql(template, operand, self.argument(Type.INTEGER, inner), rows, type=Type.BOOLEAN)
