"""Typed SQL trees, which render in lakesh's dialect or in DuckDB's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto


class Dialect(Enum):
    LAKESH = auto()
    DUCKDB = auto()


class Type(Enum):
    """A SQL type, together with what is safe to do with its values.

    Values of a plain type are small, so arithmetic on them neither overflows nor rounds. A WIDE type adds the
    extremes, and takes part only in operations that have one right answer for those too.
    """

    BOOLEAN = auto()
    INTEGER = auto()
    WIDE_INTEGER = auto()
    # Binary fractions, NaN and the infinities: their sum is the same in any order.
    DOUBLE = auto()
    WIDE_DOUBLE = auto()
    DECIMAL = auto()
    WIDE_DECIMAL = auto()
    STRING = auto()
    DATE = auto()
    WIDE_DATE = auto()
    TIMESTAMP = auto()
    WIDE_TIMESTAMP = auto()
    ARRAY = auto()
    # A number whose last digits may differ between engines, such as an average.
    APPROXIMATE = auto()

    @property
    def is_comparable(self) -> bool:
        """Whether a statement may compare, sort or group by such values."""
        return self not in (Type.ARRAY, Type.APPROXIMATE)

    def accepts(self, other: Type | None) -> bool:
        """Whether a value of the other type can stand where this type is wanted."""
        return other is not None and other in (self, NARROW_TYPES.get(self))


NARROW_TYPES = {
    Type.WIDE_INTEGER: Type.INTEGER,
    Type.WIDE_DOUBLE: Type.DOUBLE,
    Type.WIDE_DECIMAL: Type.DECIMAL,
    Type.WIDE_DATE: Type.DATE,
    Type.WIDE_TIMESTAMP: Type.TIMESTAMP,
}


@dataclass(frozen=True, eq=False)
class Node:
    """A piece of SQL. In its template, `{0}` stands for the first child, `{1}` for the second, and so on.

    Nodes are compared by identity. One node may stand in several places, as a grouping key does, and the shrinker
    then changes all of them together.
    """

    template: str
    children: tuple[Node, ...] = ()
    # Set on expressions.
    type: Type | None = None
    # Set where DuckDB needs another spelling to mean the same.
    duckdb_template: str | None = None
    # If true, the template is the separator between the children.
    is_list: bool = False
    is_column: bool = False
    # If true, the statement still has exactly one right answer without this node.
    is_optional: bool = False
    # Set on select items and their sort keys: those of one output column can only be dropped together.
    output_name: str | None = None
    # Set on queries: the names of their columns.
    outputs: tuple[str, ...] = ()
    # Set on the ORDER BY that fixes the order of the statement's result.
    orders_result: bool = False

    def render(self, dialect: Dialect) -> str:
        parts = [child.render(dialect) for child in self.children]
        if self.is_list:
            return self.template.join(part for part in parts if part)
        if dialect is Dialect.DUCKDB and self.duckdb_template is not None:
            return self.duckdb_template.format(*parts)
        return self.template.format(*parts)

    def walk(self) -> Iterator[Node]:
        """This node and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()

    def substitute(self, replacements: dict[Node, Node]) -> Node:
        """A copy with the given nodes replaced. A node that stood in several places still does.

        The copies made on the way are added to `replacements`.
        """
        if self not in replacements:
            children = tuple(child.substitute(replacements) for child in self.children)
            replacements[self] = self if children == self.children else replace(self, children=children)
        return replacements[self]


EMPTY = Node("")


def sql(template: str, *children: Node, type: Type | None = None, duckdb: str | None = None) -> Node:
    return Node(template, children, type, duckdb)


def joined(separator: str, children: Iterable[Node]) -> Node:
    return Node(separator, tuple(children), is_list=True)


def clauses(*children: Node) -> Node:
    return joined(" ", children)


def optional(template: str, *children: Node) -> Node:
    return Node(template, children, is_optional=True)
