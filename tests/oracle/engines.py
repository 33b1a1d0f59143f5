"""Runs cases on DuckDB and on lakesh."""

import json
import os
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from decimal import Decimal

import duckdb
from answers import Answer, Refusal, frozen
from statements import Case, Statement
from tree import Dialect

DUCKDB_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,
    "memory_limit": "1GB",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
DUCKDB_SETTINGS = (
    "SET integer_division = true; SET default_null_order = 'nulls_last_on_asc_first_on_desc'; SET TimeZone = 'UTC';"
    "SET enable_progress_bar = false"
)
UNOPTIMIZED_SETTINGS = tuple(f"SET lakesh.use_{name} = false" for name in ("optimizer", "index", "shortcuts"))
STATEMENT_TIMEOUT_SECONDS = 20
MARKER_STATEMENT = "SELECT 1 AS end_of_answer"
MARKER_OUTPUT = '{"end_of_answer":1}\n'


def setup_script(case: Case, dialect: Dialect) -> list[str]:
    return [node.render(dialect) for table in case.tables for node in table.setup()]


class DuckDB:
    """An in-memory database that holds a case's tables."""

    def __init__(self, case: Case, is_optimized: bool) -> None:
        # Everything that made the present state, to be run again if a fault in DuckDB spoils the connection.
        self.history = [DUCKDB_SETTINGS, *setup_script(case, Dialect.DUCKDB)]
        if not is_optimized:
            self.history.append("PRAGMA disable_optimizer")
        self.connect()

    def connect(self) -> None:
        self.connection = duckdb.connect(config=DUCKDB_CONFIG)
        for text in self.history:
            self.connection.execute(text)

    def answer(self, statement: Statement) -> Answer:
        text = statement.tree.render(Dialect.DUCKDB)
        answer = self.execute(text)
        if statement.target is None or isinstance(answer, Refusal):
            return answer
        self.history.append(text)
        return self.execute(f"SELECT * FROM {statement.target}")

    def execute(self, text: str) -> Answer:
        timer = threading.Timer(STATEMENT_TIMEOUT_SECONDS, self.connection.interrupt)
        timer.start()
        try:
            return [frozen(row) for row in self.connection.execute(text).fetchall()]
        except duckdb.Error as error:
            if isinstance(error, duckdb.InternalException | duckdb.FatalException):
                self.connect()
            return Refusal(str(error))
        finally:
            timer.cancel()


def keeps_tables(previous: Case | None, case: Case) -> bool:
    """Whether the previous case left the tables just as this one needs them."""
    if previous is None or previous.tables is not case.tables:
        return False
    return not any(statement.target for statement in previous.statements)


def ask_duckdb(cases: list[Case], is_optimized: bool) -> list[list[Answer]]:
    answers = []
    previous = None
    for case in cases:
        if not keeps_tables(previous, case):
            database = DuckDB(case, is_optimized)
        answers.append([database.answer(statement) for statement in case.statements])
        previous = case
    return answers


@dataclass(frozen=True)
class Lakesh:
    binary: str
    threads: int

    def ask(self, cases: list[Case], is_optimized: bool) -> list[list[Answer]]:
        """Runs the cases one after another in one process. After a crash, the remaining answers are missing."""
        scripts = []
        previous = None
        for case in cases:
            preparation = [*case.settings, *(() if is_optimized else UNOPTIMIZED_SETTINGS)]
            if not keeps_tables(previous, case):
                if previous:
                    preparation += [f"DROP TABLE IF EXISTS {table.name}" for table in previous.tables]
                preparation += setup_script(case, Dialect.LAKESH)
            for statement in case.statements:
                text = statement.tree.render(Dialect.LAKESH)
                if statement.target:
                    scripts.append(([*preparation, text], f"SELECT * FROM {statement.target}"))
                else:
                    scripts.append((preparation, text))
                preparation = []
            previous = case
        remaining = self.run(scripts)
        answers = []
        for case in cases:
            answers.append(remaining[: len(case.statements)])
            remaining = remaining[len(case.statements) :]
        return answers

    def run(self, scripts: list[tuple[list[str], str]]) -> list[Answer]:
        """Each script is some statements that must succeed, and then the query whose rows are its answer."""
        lines = []
        for preparation, query in scripts:
            if preparation:
                lines += [*preparation, MARKER_STATEMENT]
            lines += [query, MARKER_STATEMENT]
        output, crash = self.execute(lines)
        *sections, unfinished = output.split(MARKER_OUTPUT)
        answers: list[Answer] = []
        for preparation, _ in scripts:
            section_count = 2 if preparation else 1
            if len(sections) < section_count:
                return [*answers, Refusal(f"{crash or 'stopped early'} {unfinished[-300:]}", is_crash=True)]
            parts = [parse_output(sections.pop(0)) for _ in range(section_count)]
            answers.append(parts[0] if isinstance(parts[0], Refusal) else parts[-1])
        if crash and answers:
            answers[-1] = Refusal(f"{crash} after the last answer", is_crash=True)
        return answers

    def execute(self, lines: list[str]) -> tuple[str, str | None]:
        """Returns the output, with errors in their places, and how the process died if it did."""
        script = "".join(f"{line};\n" for line in lines).encode()
        with tempfile.TemporaryDirectory(
            prefix="oracle-", dir="/dev/shm" if os.path.isdir("/dev/shm") else None
        ) as lake:
            command = [self.binary, "--lake", lake, "--keep-going", "--format", "json"]
            command += ["--threads", str(self.threads), "--timeout", str(STATEMENT_TIMEOUT_SECONDS)]
            try:
                process = subprocess.run(
                    command,
                    input=script,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    timeout=3 * STATEMENT_TIMEOUT_SECONDS + len(lines),
                )
            except subprocess.TimeoutExpired as hang:
                return (hang.output or b"").decode(errors="replace"), "hung"
        crash = None if process.returncode in (0, 1) else f"died with status {process.returncode}"
        return process.stdout.decode(errors="replace"), crash


def parse_output(output: str) -> Answer:
    rows = []
    lines = output.splitlines()
    for position, line in enumerate(lines):
        if line.startswith("Error"):
            return Refusal("\n".join(lines[position:]))
        if line.startswith("{"):
            # Read as pairs, two columns of one name stay apart.
            pairs = json.loads(line, parse_float=Decimal, object_pairs_hook=list)
            rows.append(frozen([value for _, value in pairs]))
    return rows
