"""`ERASE … KEEP HISTORY` beside a plain `ERASE`, on tables with a long history."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

from bench import LAYOUT, Bench, Result

VERSIONS, ROWS = 1000, 10_000_000
DAYS = 100
ROWS_A_DAY = ROWS // DAYS


def rows(start: int, end: int) -> str:
    """A visitor comes ten times, and the one regular all the time."""
    return f"""SELECT to_timestamp(n // {ROWS_A_DAY} * 86400 + n % 86400) AS __time, n AS id, 0 AS seen,
        CASE WHEN n % 5000 = 0 THEN 'regular' ELSE 'visitor ' || n * 7919 % 1000003 END AS visitor,
        '/page/' || n % 1000 AS page FROM range({start}, {end}) r(n)"""


def appends() -> list[str]:
    step = ROWS // VERSIONS
    inserts = [f"INSERT INTO events {rows(start, start + step)}" for start in range(step, ROWS, step)]
    return [f"CREATE TABLE events {LAYOUT} AS {rows(0, step)}", *inserts]


def changes() -> list[str]:
    """Each day is loaded in eight parts, has a row updated, and is merged. So the history has each row twice."""
    statements = [f"CREATE TABLE events {LAYOUT} AS {rows(0, 0)}"]
    step = ROWS_A_DAY // 8
    for day in range(0, ROWS, ROWS_A_DAY):
        statements += [f"INSERT INTO events {rows(at, at + step)}" for at in range(day, day + ROWS_A_DAY, step)]
        statements += [f"UPDATE events SET seen = 1 WHERE id = {day}", "OPTIMIZE events"]
    return statements


def erasure(bench: Bench) -> Iterator[Result]:
    """Each statement runs three times, on a fresh copy of the table, and the middle time counts."""

    def seconds(statement: str) -> float:
        copy = replace(original, lake=bench.folder / "erased")
        times = []
        for _ in range(3):
            shutil.copytree(original.lake, copy.lake)
            times.append(copy.run(statement).seconds)
            shutil.rmtree(copy.lake)
        return sorted(times)[1]

    for history in [appends, changes]:
        original = replace(bench.lakesh, lake=bench.folder / history.__name__)
        original.run(*history())
        for person in ["visitor 17", "regular"]:
            plain = f"ERASE FROM events WHERE visitor = '{person}'"
            work = f"KEEP HISTORY of {person}, after {history.__name__}"
            yield Result(work, "s", seconds(f"{plain} KEEP HISTORY"), "plain ERASE", seconds(plain))
