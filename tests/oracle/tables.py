"""Small random tables, and the statements that create them."""

from dataclasses import dataclass
from decimal import Decimal
from random import Random

from tree import Node, Type, joined, sql
from values import VALUES, Row, Value, literal, type_name


@dataclass(frozen=True)
class Column:
    name: str
    type: Type


@dataclass(frozen=True)
class StoredColumn(Column):
    declared_type: str
    # A template that brings any value of the type within the column's range.
    assignment: str = "{0}"

    def holds(self, value: Value) -> bool:
        if isinstance(value, Decimal):
            scale = int(self.declared_type.rstrip(")").split(",")[1])
            return value == round(value, scale)
        if isinstance(value, int) and self.declared_type == "INT":
            return -(2**31) <= value < 2**31
        return True


def decimal_column(name: str, type: Type, declared_type: str) -> StoredColumn:
    limit = 99 if type is Type.DECIMAL else 10**17
    return StoredColumn(name, type, declared_type, f"CAST({{0}} % {limit} AS {declared_type})")


# A name has the same type in every table, so any shared name can be joined with USING.
COMMON_COLUMNS = [
    StoredColumn("i", Type.INTEGER, "INT", "{0} % 13"),
    StoredColumn("j", Type.INTEGER, "BIGINT", "{0} % 13"),
    StoredColumn("s", Type.STRING, "STRING", "substr({0}, 1, 4)"),
]
OTHER_COLUMNS = [
    StoredColumn("k", Type.INTEGER, "INT", "{0} % 13"),
    StoredColumn("flag", Type.BOOLEAN, "BOOLEAN"),
    StoredColumn("f", Type.DOUBLE, "DOUBLE"),
    decimal_column("d2", Type.DECIMAL, "DECIMAL(4, 2)"),
    decimal_column("d3", Type.DECIMAL, "DECIMAL(10, 3)"),
    StoredColumn("dt", Type.DATE, "DATE"),
    StoredColumn("ts", Type.TIMESTAMP, "TIMESTAMP"),
    StoredColumn("arr", Type.ARRAY, "INT[]"),
]
RARE_COLUMNS = [
    StoredColumn("wide_i", Type.WIDE_INTEGER, "INT", "TRY_CAST({0} AS INT)"),
    StoredColumn("wide_j", Type.WIDE_INTEGER, "BIGINT"),
    StoredColumn("wide_f", Type.WIDE_DOUBLE, "DOUBLE"),
    decimal_column("d0", Type.DECIMAL, "DECIMAL(5, 0)"),
    decimal_column("wide_d2", Type.WIDE_DECIMAL, "DECIMAL(20, 2)"),
    decimal_column("wide_d10", Type.WIDE_DECIMAL, "DECIMAL(38, 10)"),
    StoredColumn("wide_dt", Type.WIDE_DATE, "DATE"),
    StoredColumn("wide_ts", Type.WIDE_TIMESTAMP, "TIMESTAMP"),
]
# Not strings: Delta reads an empty partition value as NULL.
PARTITION_TYPES = (Type.INTEGER, Type.BOOLEAN, Type.DATE)


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[StoredColumn, ...]
    # Each batch is one INSERT, and so makes segments of its own.
    batches: tuple[tuple[Row, ...], ...]
    partition_column: str | None = None
    has_deletion_vectors: bool = False

    def setup(self) -> list[Node]:
        return [self.create(), *(self.insert(batch) for batch in self.batches if batch)]

    def create(self) -> Node:
        definitions = [sql(f"{column.name} {{0}}", type_name(column.declared_type)) for column in self.columns]
        plain = f"CREATE TABLE {self.name} ({{0}})"
        layout = ""
        if self.partition_column:
            layout += f" PARTITIONED BY ({self.partition_column})"
        if self.has_deletion_vectors:
            layout += " TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')"
        return sql(plain + layout, joined(", ", definitions), duckdb=plain)

    def insert(self, rows: tuple[Row, ...]) -> Node:
        tuples = []
        for row in rows:
            cells = [stored_literal(value, column) for value, column in zip(row, self.columns, strict=True)]
            tuples.append(sql("({0})", joined(", ", cells)))
        return sql(f"INSERT INTO {self.name} VALUES {{0}}", joined(", ", tuples))


def stored_literal(value: Value, column: Column) -> Node:
    return sql("NULL") if value is None else literal(value, column.type)


def random_rows(random: Random, columns: tuple[StoredColumn, ...], count: int) -> tuple[Row, ...]:
    null_shares = [random.choice([0, 0.1, 0.2, 0.4]) for _ in columns]
    rows: list[Row] = []
    for _ in range(count):
        if rows and random.random() < 0.15:
            rows.append(random.choice(rows))
            continue
        row = []
        for column, null_share in zip(columns, null_shares, strict=True):
            choices = [value for value in VALUES[column.type] if column.holds(value)]
            row.append(None if random.random() < null_share else random.choice(choices))
        rows.append(tuple(row))
    return tuple(rows)


def random_table(random: Random, name: str) -> Table:
    others = random.sample(OTHER_COLUMNS, random.randint(3, 6))
    rare = random.sample(RARE_COLUMNS, random.randint(0, 2))
    columns = (*COMMON_COLUMNS, *others, *rare)
    row_count = 0 if random.random() < 0.05 else random.choice([1, 3, 5, 6, 7, 8, 9, 10, 11, 12])
    rows = random_rows(random, columns, row_count)
    batch_count = random.choice([1, 1, 2, 3])
    batches = tuple(rows[start::batch_count] for start in range(batch_count))
    partition_column = None
    if random.random() < 0.2:
        partition_column = random.choice([column.name for column in columns if column.type in PARTITION_TYPES])
    return Table(name, columns, batches, partition_column, has_deletion_vectors=random.random() < 0.4)
