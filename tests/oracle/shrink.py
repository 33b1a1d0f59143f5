"""Makes a failing case smaller while its last statement still fails in the same way."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from judge import Status, Verdict, confirm, is_applied_change, judge
from statements import Case
from tables import Table
from tree import EMPTY, Dialect, Node, Type
from values import VALUES, cast, literal

from engines import Lakesh

BUDGET_SECONDS = 30
# Candidates for one lakesh process. A batch is small where each must create its own tables.
QUERY_BATCH = 24
SETUP_BATCH = 4


@dataclass(frozen=True)
class Failure:
    """A case, and the verdict on its last statement."""

    case: Case
    verdict: Verdict


def isolate(case: Case, verdicts: list[Verdict], position: int) -> Failure:
    """One failed statement, after the changes that ran before it."""
    changes = [verdict.statement for verdict in verdicts[:position] if is_applied_change(verdict)]
    return Failure(replace(case, statements=(*changes, verdicts[position].statement)), verdicts[position])


class Shrinker:
    def __init__(self, lakesh: Lakesh, failure: Failure) -> None:
        self.lakesh = lakesh
        self.failure = failure
        self.deadline = time.monotonic() + BUDGET_SECONDS
        self.tried_statements: set[str] = set()

    def shrink(self, earlier: list[Verdict]) -> Failure:
        """`earlier` has the verdicts on the statements that ran before the failed one."""
        self.adopt_first(without_history(self.failure.case, earlier), 1)
        # This candidate needs a process to itself, since settings last until the shell exits.
        self.adopt_first(iter([replace(self.failure.case, settings=())]), 1)
        while True:
            before = self.failure
            self.adopt_first(fewer_tables(self.failure.case), 1)
            batch_size = SETUP_BATCH if any(each.target for each in self.failure.case.statements) else QUERY_BATCH
            while self.adopt_first(self.simpler_statements(), batch_size):
                pass
            self.adopt_first(fewer_tables(self.failure.case), 1)
            while self.adopt_first(simpler_setups(self.failure.case), SETUP_BATCH):
                pass
            if self.failure is before:
                return self.failure
            # With less data, a statement that passed before may fail now.
            self.tried_statements.clear()

    def adopt_first(self, candidates: Iterator[Case], batch_size: int) -> bool:
        """Moves to the first candidate that fails as the present case does, and says whether there was one."""
        wanted = self.failure.verdict
        while time.monotonic() < self.deadline and (batch := list(islice(candidates, batch_size))):
            for case, verdicts in zip(batch, judge(self.lakesh, batch, (wanted.is_optimized,)), strict=True):
                self.tried_statements.add(case.statements[-1].tree.render(Dialect.LAKESH))
                if len(verdicts) < len(case.statements) or verdicts[-1].reason != wanted.reason:
                    continue
                if confirm(case, verdicts)[-1].status is Status.FAILED:
                    self.failure = Failure(case, verdicts[-1])
                    return True
        return False

    def simpler_statements(self) -> Iterator[Case]:
        """The case with each simpler form of its last statement, shortest first."""
        case = self.failure.case
        *changes, statement = case.statements
        length = len(statement.tree.render(Dialect.LAKESH))
        candidates = [replace(statement, tree=tree) for tree in simpler_trees(statement.tree)]
        # An inner query may fail by itself.
        candidates += [replace(statement, tree=node, target=None) for node in statement.tree.walk() if node.outputs]
        by_text = {candidate.tree.render(Dialect.LAKESH): candidate for candidate in candidates}
        for text in sorted(by_text, key=len):
            if len(text) < length and text not in self.tried_statements:
                yield replace(case, statements=(*changes, by_text[text]))


def simpler_trees(tree: Node) -> Iterator[Node]:
    """Trees that differ from this one in one step. DuckDB weeds out those that are no longer valid."""
    nodes = list(dict.fromkeys(tree.walk()))
    for name in dict.fromkeys(node.output_name for node in nodes if node.output_name):
        yield tree.substitute({node: EMPTY for node in nodes if node.output_name == name})
    for node in nodes:
        for replacement in replacements(node):
            yield tree.substitute({node: replacement})


def replacements(node: Node) -> Iterator[Node]:
    if node.is_optional:
        yield EMPTY
    if node.outputs:
        yield from (inner for inner in node.walk() if inner is not node and inner.outputs == node.outputs)
    if node.type and node.children:
        # Constants come with a cast, because a bare number in GROUP BY or ORDER BY would mean a position.
        for inner in node.walk():
            if inner is not node and node.type.accepts(inner.type) and (inner.children or inner.is_column):
                yield inner
        yield literal(None, node.type)
        if node.type is Type.BOOLEAN:
            yield literal(True, node.type)
            yield literal(False, node.type)
        else:
            yield cast(literal(VALUES[node.type][0], node.type), node.type)


def without_history(case: Case, earlier: list[Verdict]) -> Iterator[Case]:
    """The last statement alone, on tables that start with the rows that the earlier changes left."""
    if len(case.statements) == 1:
        return
    tables = {table.name: table for table in case.tables}
    for verdict in earlier:
        name = verdict.statement.target
        if name and is_applied_change(verdict) and isinstance(verdict.expected, list):
            tables[name] = replace(tables[name], batches=(tuple(verdict.expected),))
    yield replace(case, tables=tuple(tables.values()), statements=case.statements[-1:])


def fewer_tables(case: Case) -> Iterator[Case]:
    """The case without the tables and columns that no statement names."""

    def is_named(name: str) -> bool:
        return any(statement.mentions(name) for statement in case.statements)

    tables = tuple(table for table in case.tables if is_named(table.name))
    narrowed = []
    for table in tables:
        names = [column.name for column in table.columns]
        kept = [name for name in names if is_named(name) or name == table.partition_column]
        narrowed.append(project(table, kept or names[:1]))
    if sum(len(table.columns) for table in narrowed) < sum(len(table.columns) for table in tables):
        yield replace(case, tables=tuple(narrowed))
    if len(tables) < len(case.tables):
        yield replace(case, tables=tables)


def project(table: Table, names: list[str]) -> Table:
    positions = [position for position, column in enumerate(table.columns) if column.name in names]
    batches = tuple(tuple(tuple(row[position] for position in positions) for row in rows) for rows in table.batches)
    return replace(table, columns=tuple(table.columns[position] for position in positions), batches=batches)


def simpler_setups(case: Case) -> Iterator[Case]:
    for position in range(len(case.statements) - 1):
        yield replace(case, statements=case.statements[:position] + case.statements[position + 1 :])
    for position, table in enumerate(case.tables):
        for simpler in simpler_tables(table):
            yield replace(case, tables=(*case.tables[:position], simpler, *case.tables[position + 1 :]))


def simpler_tables(table: Table) -> Iterator[Table]:
    if table.partition_column:
        yield replace(table, partition_column=None)
    if table.has_deletion_vectors:
        yield replace(table, has_deletion_vectors=False)
    if len(table.batches) > 1:
        yield replace(table, batches=(tuple(row for rows in table.batches for row in rows),))
    for position, rows in enumerate(table.batches):
        # Drop all the rows, then each half, each quarter, and so on down to single rows.
        size = len(rows)
        while size > 0:
            for start in range(0, len(rows), size):
                kept = rows[:start] + rows[start + size :]
                yield replace(table, batches=(*table.batches[:position], kept, *table.batches[position + 1 :]))
            size //= 2
    if table.batches and len(table.columns) > 1:
        for column in table.columns:
            if column.name != table.partition_column:
                yield project(table, [other.name for other in table.columns if other is not column])
