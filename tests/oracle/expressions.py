"""Random scalar expressions of a wanted type."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from random import Random

from library import FUNCTIONS
from operators import COMPARISON, LOGIC, OPERATORS, Constant, Leaf, Operand, Operator, conditionals, predicates
from tables import Column
from tree import Node, Type, sql
from values import VALUES, literal


@dataclass(frozen=True)
class Relation:
    """A table or a WITH query."""

    name: str
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Scope:
    """What an expression may refer to."""

    relations: tuple[Relation, ...]
    # The values of the current query that its subqueries may use too.
    columns: tuple[Node, ...] = ()
    # The values that they may not use, such as count(*) or a window function.
    local: tuple[Node, ...] = ()
    # The values of the enclosing queries.
    outer: tuple[Node, ...] = ()

    def nested(self) -> "Scope":
        """The scope in which a subquery starts."""
        return Scope(self.relations, outer=self.outer + self.columns)

    def uncorrelated(self) -> "Scope":
        return replace(self, outer=())


def column_references(alias: str, columns: tuple[Column, ...]) -> tuple[Node, ...]:
    return tuple(Node(f"{alias}.{column.name}", type=column.type, is_column=True) for column in columns)


def comparable_types(values: tuple[Node, ...]) -> list[Type]:
    return [value.type for value in values if value.type and value.type.is_comparable]


class ExpressionGenerator(ABC):
    """Makes the expressions of one statement."""

    def __init__(self, random: Random, nested_queries: int, favoured_types: tuple[Type, ...]) -> None:
        self.random = random
        # Counts down, to keep the statement moderate in size.
        self.nested_queries_left = nested_queries
        self.favoured_types = favoured_types
        self.name_count = 0

    @abstractmethod
    def subquery(self, type: Type, scope: Scope) -> Node:
        """An expression that is a subquery, or a test of one."""

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def may_nest(self, probability: float) -> bool:
        """Decides whether to nest a query here, and if so counts it."""
        if self.nested_queries_left <= 0 or not self.chance(probability):
            return False
        self.nested_queries_left -= 1
        return True

    def new_name(self, prefix: str) -> str:
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def comparable_type(self, scope: Scope) -> Type:
        """A type, usually one that there are columns of."""
        if self.favoured_types and self.chance(0.7):
            return self.random.choice(self.favoured_types)
        types = comparable_types(scope.columns + scope.local)
        if not types:
            columns = self.random.choice(scope.relations).columns
            types = [column.type for column in columns if column.type.is_comparable]
        return self.random.choice([*types, Type.INTEGER, Type.BOOLEAN])

    def constant(self, type: Type) -> Node:
        value = None if self.chance(0.06) else self.random.choice(VALUES[type])
        return literal(value, type)

    def leaf(self, type: Type, scope: Scope) -> Node:
        own = [value for value in scope.columns + scope.local if type.accepts(value.type)]
        outer = [value for value in scope.outer if type.accepts(value.type)]
        if outer and self.chance(0.15 if own else 0.7):
            return self.random.choice(outer)
        if own and self.chance(0.88):
            exact = [value for value in own if value.type is type]
            return self.random.choice(own + exact * 3)
        return self.constant(type)

    def expression(self, type: Type, scope: Scope, depth: int) -> Node:
        """An expression with at most `depth` levels of operators above its columns and subqueries."""
        if self.may_nest(0.3 if type is Type.BOOLEAN else 0.1):
            return self.subquery(type, scope)
        has_column = any(type.accepts(value.type) for value in scope.columns + scope.local)
        if type is Type.BOOLEAN and not (has_column and self.chance(0.15)):
            return self.predicate(scope, depth)
        if depth <= 0 or self.chance(0.35 if has_column else 0.1):
            return self.leaf(type, scope)
        is_conditional = type.is_comparable and self.chance(0.25)
        operator = self.random.choice(conditionals(type) if is_conditional else self.operators(type))
        return self.apply(operator, type, scope, depth)

    def operators(self, type: Type) -> list[Operator]:
        return FUNCTIONS[type] if type in FUNCTIONS and self.chance(0.3) else OPERATORS[type]

    def predicate(self, scope: Scope, depth: int) -> Node:
        if depth > 0 and self.chance(0.4):
            operators = LOGIC
        elif self.chance(0.25):
            operators = self.operators(Type.BOOLEAN)
        else:
            type = self.comparable_type(scope)
            operators = predicates(Type.INTEGER if type is Type.BOOLEAN and depth <= 0 else type)
        return self.apply(self.random.choice(operators), Type.BOOLEAN, scope, depth)

    def apply(self, operator: Operator, type: Type, scope: Scope, depth: int) -> Node:
        operands: list[Node] = []
        for wanted in operator.operands:
            operand = self.operand(wanted, scope, depth - 1)
            # A table often has one column of a type, and comparing it with itself each time would test little.
            if operand in operands and operand.type and self.chance(0.8):
                operand = self.constant(operand.type)
            operands.append(operand)
        return sql(operator.template, *operands, type=type, duckdb=operator.duckdb_template)

    def operand(self, operand: Operand, scope: Scope, depth: int) -> Node:
        match operand:
            case Type():
                return self.expression(operand, scope, depth)
            case Leaf():
                return self.leaf(operand.type, scope)
            case Constant():
                return self.constant(operand.type)
            case tuple():
                return sql(self.random.choice(operand))

    def key(self, scope: Scope) -> Node:
        """Something to group or sort by. It is never a bare number, which would mean a position."""
        key = self.expression(self.comparable_type(scope), scope.uncorrelated(), 1)
        if any(node in scope.columns for node in key.walk()):
            return key
        return self.comparable_column(scope.columns)

    def comparable_column(self, columns: tuple[Node, ...]) -> Node:
        return self.random.choice([column for column in columns if column.type and column.type.is_comparable])

    def link(self, left: tuple[Node, ...], right: tuple[Node, ...]) -> Node:
        """A condition between two sets of columns: a join's condition, or a subquery's correlation."""
        condition = self.column_comparison(left, right)
        if self.chance(0.25):
            connective = self.random.choice(["AND", "OR"])
            return sql(f"({{0}} {connective} {{1}})", condition, self.column_comparison(left, right), type=Type.BOOLEAN)
        return condition

    def column_comparison(self, left: tuple[Node, ...], right: tuple[Node, ...]) -> Node:
        types = [type for type in comparable_types(left) if type in comparable_types(right)]
        if not types:
            return literal(True, Type.BOOLEAN)
        type = self.random.choice(types)
        operands = [self.random.choice([value for value in side if value.type is type]) for side in (left, right)]
        if type is Type.INTEGER and self.chance(0.15):
            operands[0] = sql("({0} + 1)", operands[0], type=type)
        self.random.shuffle(operands)
        operator = self.random.choice(["="] * 5 + ["IS NOT DISTINCT FROM", *COMPARISON])
        return sql(f"({{0}} {operator} {{1}})", *operands, type=Type.BOOLEAN)
