"""The parts that put lakesh under pressure: a small memory limit, and a table that is never quiet."""

import shutil
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import duckdb

from bench import LAYOUT, Bench, Result
from engines import Lakesh, is_same, literal, run, timed
from serving import daemon, peak_megabytes

LIMIT = "512MB"
WIDE_ROWS = (
    "SELECT n AS id, repeat(md5(CAST(n AS STRING)), 4) AS s, md5(CAST(-n AS STRING)) AS u FROM range(3000000) r(n)"
)
SPILLING = {
    "sort": "SELECT id FROM (SELECT * FROM wide ORDER BY s, u LIMIT 1 OFFSET 2999990)",
    "join": "SELECT count(*), max(a.s), max(b.s) FROM wide a JOIN wide b ON a.u = b.u",
    "two distinct counts": "SELECT count(DISTINCT s), count(DISTINCT u) FROM wide",
    "window": "SELECT max(n), max(s) FROM (SELECT s, sum(id) OVER (PARTITION BY id % 1000) AS n FROM wide)",
}
MERGE = """MERGE INTO wide USING (SELECT id + 1000 AS id, u AS s, s AS u FROM wide) AS moved ON wide.id = moved.id
    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
LOADERS, ROWS_EACH = 32, 500_000

APPENDS_A_SECOND = 20
EVENTS = f"""CREATE TABLE events {LAYOUT} AS SELECT to_timestamp(n % 100 * 86400) AS __time, n AS id,
    'visitor ' || n % 500 AS visitor, 0 AS seen FROM range(2000000) r(n)"""
APPEND = "INSERT INTO events VALUES ('2025-01-01', -1, 'visitor 3', 0);"
UPKEEP = {
    "UPDATE": "UPDATE events SET seen = 1 WHERE visitor LIKE 'visitor 3%'",
    "MERGE": """MERGE INTO events
        USING (SELECT TIMESTAMP '2025-01-01' AS __time, n * 301 - 1 AS id FROM range(9000) r(n)) s
        ON events.id = s.id WHEN MATCHED THEN UPDATE SET seen = 2 WHEN NOT MATCHED THEN INSERT *""",
    "ERASE": "ERASE FROM events WHERE visitor LIKE 'visitor 3%'",
    "OPTIMIZE": f"OPTIMIZE events {LAYOUT} CLUSTERED BY visitor",
}


def memory(bench: Bench) -> Iterator[Result]:
    """Work on about 500 MB of rows, with both engines held to the same limit."""
    limited = replace(bench.lakesh, flags=("--memory-limit", LIMIT))
    limited.run(f"CREATE TABLE wide AS {WIDE_ROWS}")
    with duckdb.connect(bench.database) as peer:
        peer.execute(f"CREATE TABLE wide AS {WIDE_ROWS}; CHECKPOINT; SET memory_limit = '{LIMIT.replace('MB', 'MiB')}'")
        for name, query in SPILLING.items():
            if not is_same(limited.rows(query), peer.execute(query).fetchall()):
                raise SystemExit(f"the answers differ: {query}")
            ours = limited.run(query)
            yield Result(f"{name} in {LIMIT}", "s", ours.seconds, "DuckDB", timed(partial(peer.execute, query)))
            yield Result(f"{name}, peak memory", "MB", ours.peak_megabytes)
    ours = limited.run(MERGE)
    yield Result(f"MERGE of every row in {LIMIT}", "s", ours.seconds)
    yield Result("MERGE, peak memory", "MB", ours.peak_megabytes)


def many_loads(bench: Bench) -> Iterator[Result]:
    """As many Stream Loads at once as a server takes."""
    path = bench.folder / "part.tsv"
    rows = f"SELECT TIMESTAMP '2025-03-01' + to_seconds(id), id, s FROM ({WIDE_ROWS}) LIMIT {ROWS_EACH}"
    duckdb.execute(f"COPY ({rows}) TO {literal(path)} (HEADER false, DELIMITER '\t')")
    bench.lakesh.run(f"CREATE TABLE crowded (__time TIMESTAMP, id BIGINT, s STRING) {LAYOUT}")
    with daemon(bench, "serve", "--memory-limit", LIMIT) as (address, pid), ThreadPoolExecutor(LOADERS) as pool:
        command = [
            "curl",
            "-s",
            "--noproxy",
            "*",
            "-T",
            str(path),
            f"http://{address}/api/default/crowded/_stream_load",
        ]
        seconds = timed(lambda: list(pool.map(lambda _: run(*command), range(LOADERS))))
        megabytes = peak_megabytes(pid)
    if bench.lakesh.rows("SELECT count(*) FROM crowded") != [[LOADERS * ROWS_EACH]]:
        raise SystemExit("a load failed")
    yield Result(f"{LOADERS} Stream Loads of {path.stat().st_size >> 20} MB in {LIMIT}", "s", seconds)
    yield Result(f"{LOADERS} Stream Loads, peak memory", "MB", megabytes)


@contextmanager
def appending(lakesh: Lakesh) -> Iterator[None]:
    """Another process appends rows that each statement of the upkeep must change too."""
    command = [str(lakesh.binary), "--lake", str(lakesh.lake), "--format", "csv"]
    has_ended = threading.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:

        def append() -> None:
            while not has_ended.wait(1 / APPENDS_A_SECOND):
                print(APPEND, file=process.stdin, flush=True)

        appender = threading.Thread(target=append)
        appender.start()
        try:
            yield
        finally:
            has_ended.set()
            appender.join()
    if process.returncode != 0:
        raise SystemExit("an append failed")


def upkeep(bench: Bench) -> Iterator[Result]:
    """Each statement runs on two copies of one table: a quiet one, and one that is being appended to."""
    original = replace(bench.lakesh, lake=bench.folder / "upkeep")
    original.run(EVENTS)
    for name, statement in UPKEEP.items():
        quiet, live = (replace(original, lake=bench.folder / f"{name}-{kind}") for kind in ["quiet", "live"])
        for copy in [quiet, live]:
            shutil.copytree(original.lake, copy.lake)
        with appending(live):
            seconds = live.run(statement).seconds
        yield Result(f"{name} beside appends", "s", seconds, "on a quiet table", quiet.run(statement).seconds)
