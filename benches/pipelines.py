"""What a job pays on each run, once its tables are large: a refresh, and a search for new files."""

import os
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench import LAYOUT, Bench, Result
from engines import literal, timed

DAYS, ROWS_A_DAY = 100, 1_000_000
RUNS = 7
ROLLUPS = {
    "sums by channel": "SELECT FLOOR(__time TO DAY) AS __time, channel, count(*) AS n, sum(bytes) AS bytes",
    "distinct users and a median": """SELECT FLOOR(__time TO DAY) AS __time, channel,
        count(DISTINCT visitor) AS visitors, median(bytes) AS bytes""",
}


def days(first: int, end: int) -> str:
    return f"""SELECT to_timestamp(n * 86400 // {ROWS_A_DAY}) AS __time, 'c' || n % 50 AS channel,
        'visitor ' || n * 7919 % 300007 AS visitor, n * 31 % 50000 AS bytes
        FROM range({first * ROWS_A_DAY}, {end * ROWS_A_DAY}) r(n)"""


def refresh(bench: Bench) -> Iterator[Result]:
    """Each run adds a day. The refresh and the day's query each have a new process, as they would under cron."""
    lakesh = bench.lakesh
    views = {f"rollup{number}": work for number, work in enumerate(ROLLUPS)}
    lakesh.run(f"CREATE TABLE visits {LAYOUT} AS {days(0, DAYS)}")
    for view, work in views.items():
        lakesh.run(f"CREATE MATERIALIZED VIEW {view} AS {ROLLUPS[work]} FROM visits GROUP BY ALL")
    times: dict[str, list[list[float]]] = {view: [] for view in views}
    for day in range(DAYS, DAYS + RUNS):
        lakesh.run(f"INSERT INTO visits {days(day, day + 1)}")
        is_new = f"__time >= to_timestamp({day * 86400})"
        for view, work in views.items():
            query = f"{ROLLUPS[work]} FROM visits WHERE {is_new} GROUP BY ALL ORDER BY channel"
            times[view].append(lakesh.seconds([f"REFRESH MATERIALIZED VIEW {view}"]) + lakesh.seconds([query]))
            if lakesh.rows(f"FROM {view} WHERE {is_new} ORDER BY channel") != lakesh.rows(query):
                raise SystemExit(f"{view} differs from its query")
    for view, work in views.items():
        ours, theirs = map(median, zip(*times[view], strict=True))
        yield Result(f"refresh a day of 100M rows: {work}", "s", ours, "that day's query", theirs)


def deliver(inbox: Path, numbers: range) -> None:
    inbox.mkdir(exist_ok=True)
    for number in numbers:
        (inbox / f"events-{number:07}.csv").write_text(f"id\n{number}\n")


def list_files(inbox: Path) -> object:
    return [entry.stat() for entry in os.scandir(inbox)]


def new_files(bench: Bench) -> Iterator[Result]:
    lakesh = bench.lakesh

    def load(count: int, pattern: str) -> str:
        files = literal(bench.folder / f"inbox{count}" / pattern)
        return f"LOAD NEW {files} INTO files{count} WITH (settle = 0)"

    def seconds_for_one_more(count: int, run: int) -> float:
        """By its own name, so that no listing is in the time."""
        number = count + run
        deliver(bench.folder / f"inbox{count}", range(number, number + 1))
        return lakesh.seconds([load(count, f"events-{number:07}.csv")])[0]

    few, many = 100, 100_000
    for count in (few, many):
        deliver(bench.folder / f"inbox{count}", range(count))
        first = lakesh.run(load(count, "*.csv"))
    yield Result("LOAD NEW of 100,000 files", "s", first.seconds)
    # Otherwise the next commits would wait for the disk to take those files.
    os.sync()
    nothing = median(lakesh.seconds([load(many, "*.csv")])[0] for _ in range(RUNS))
    listing = median(timed(lambda: list_files(bench.folder / f"inbox{many}")) for _ in range(RUNS))
    yield Result("LOAD NEW finds nothing among 100,000", "s", nothing, "Python lists them", listing)
    pairs = [(seconds_for_one_more(many, run), seconds_for_one_more(few, run)) for run in range(RUNS)]
    after_many, after_few = map(median, zip(*pairs, strict=True))
    yield Result("LOAD NEW of one after 100,000", "s", after_many, "after 100", after_few)
    if lakesh.rows(f"SELECT count(*), count(DISTINCT id) FROM files{many}") != [[many + RUNS] * 2]:
        raise SystemExit("a file was not loaded exactly once")
