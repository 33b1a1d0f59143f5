"""Runs lakesh, DuckDB and Hyper, and times them."""

import datetime
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path

import duckdb
from tableauhyperapi import Connection, CreateMode, HyperProcess, Telemetry

DUCKDB = shutil.which("duckdb", path=Path(sys.executable).parent) or "duckdb"

Rows = list[list[object]]


@dataclass(frozen=True)
class Finished:
    """A process that has run to its end."""

    seconds: float
    peak_megabytes: float
    stdout: str
    stderr: str


def run(*command: str | Path) -> Finished:
    with tempfile.NamedTemporaryFile("w+") as report:
        measured = [sys.executable, "-S", Path(__file__).with_name("measure.py"), report.name, *command]
        done = subprocess.run(
            list(map(str, measured)), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
        )
        seconds, kilobytes, status = map(float, report.read().split())
    if status != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr}")
    return Finished(seconds, kilobytes / 1024, done.stdout, done.stderr)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


@dataclass(frozen=True)
class Lakesh:
    binary: Path
    lake: Path
    flags: tuple[str, ...] = ()

    def run(self, *statements: str) -> Finished:
        """Runs the statements in one new process."""
        with tempfile.NamedTemporaryFile("w", suffix=".sql") as script:
            script.write(";\n".join(statements))
            script.flush()
            return run(self.binary, "--lake", self.lake, *self.flags, "--format", "json", "--timing", "-f", script.name)

    def seconds(self, statements: Sequence[str]) -> list[float]:
        """Each statement's time, from parsing to its last row, in one new process."""
        lines = self.run(*statements).stderr.splitlines()
        return [float(line.split()[1]) / 1000 for line in lines if line.startswith("Time: ")]

    def rows(self, *queries: str) -> Rows:
        return [list(json.loads(line).values()) for line in self.run(*queries).stdout.splitlines()]


def duckdb_seconds(database: str, setup: str, queries: Sequence[str]) -> list[float]:
    """Each query's time on a new connection."""
    with duckdb.connect(database) as connection:
        connection.execute(setup)

        def fetch(query: str) -> object:
            return connection.execute(query).fetchall()

        return [timed(partial(fetch, query)) for query in queries]


def hyper_seconds(database: Path, table: Path, queries: Sequence[str]) -> list[float]:
    """Each query's time in Tableau's Hyper, on a copy of `table` in its own storage."""
    with (
        HyperProcess(Telemetry.DO_NOT_SEND_USAGE_DATA_TO_TABLEAU, parameters={"log_config": ""}) as hyper,
        Connection(hyper.endpoint, database, CreateMode.CREATE_AND_REPLACE) as connection,
    ):
        connection.execute_command(f"CREATE TABLE edits AS (SELECT * FROM external({literal(table)}))")
        return [timed(partial(connection.execute_list_query, query)) for query in queries]


def is_same(ours: object, theirs: object) -> bool:
    """Whether a value from lakesh's JSON is the one that DuckDB gave."""
    if isinstance(ours, list) and isinstance(theirs, (list, tuple)):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if isinstance(theirs, datetime.date):
        return datetime.datetime.fromisoformat(str(ours)).replace(tzinfo=None) == datetime.datetime.fromisoformat(
            theirs.isoformat()
        )
    if isinstance(ours, float) or isinstance(theirs, Decimal):
        return math.isclose(float(str(ours)), float(str(theirs)), rel_tol=1e-9)
    return ours == theirs
