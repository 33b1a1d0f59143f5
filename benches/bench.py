"""What every part of the benchmark works on, and what it gives."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from engines import Lakesh, literal, timed

LAYOUT = "PARTITIONED BY DAY"


@dataclass(frozen=True)
class Result:
    """Less is better, for ours and for the peer's."""

    work: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None

    def __str__(self) -> str:
        against = f"{self.peer} | {self.theirs:.4g} | {self.theirs / self.ours:.2f}x" if self.theirs else " | | "
        return f"| {self.work} | {self.unit} | {self.ours:.4g} | {against} |"


@dataclass(frozen=True)
class Bench:
    lakesh: Lakesh
    folder: Path
    table: Path
    queries: list[tuple[str, str]]

    @property
    def database(self) -> str:
        return str(self.folder / "peer.duckdb")

    def duckdb_load(self, name: str, source: Path) -> float:
        statement = f"CREATE TABLE {name} AS FROM {literal(source)}; CHECKPOINT"
        with duckdb.connect(self.database) as connection:
            return timed(lambda: connection.execute(statement))
