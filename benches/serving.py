"""The parts that need lakesh's server or a cluster, all on loopback."""

import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from statistics import geometric_mean, median, quantiles

import duckdb

from bench import LAYOUT, Bench, Result
from engines import is_same, literal, run, timed

CLIENTS, LOADS_EACH, ROWS_EACH = 16, 50, 100


@contextmanager
def daemon(bench: Bench, *command: str) -> Iterator[tuple[str, int]]:
    """Gives the last address in its greeting, and its process id."""
    flags = [str(bench.lakesh.binary), "--lake", str(bench.lakesh.lake), *command, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(flags, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            yield process.stderr.readline().split("http://")[-1].strip(), process.pid
        finally:
            process.terminate()


def peak_megabytes(pid: int) -> float:
    """Only Linux tells this of a running process."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def stream_load(bench: Bench) -> Iterator[Result]:
    """The table's first rows as CSV, repeated up to a gigabyte."""
    path = bench.folder / "gigabyte.csv"
    duckdb.execute(f"COPY (FROM {literal(bench.table)} LIMIT 1000000) TO {literal(path)} (HEADER false)")
    rows = path.read_bytes()
    path.write_bytes(rows * -(-(10**9) // len(rows)))
    bench.lakesh.run(*(f"CREATE TABLE {name} {LAYOUT} AS FROM edits LIMIT 0" for name in ["streamed", "filed"]))
    from_file = bench.lakesh.run(f"LOAD {literal(path)} INTO filed WITH (header = false)")
    with daemon(bench, "serve") as (address, pid):
        url = f"http://{address}/api/default/streamed/_stream_load"
        ours = run("curl", "-s", "--noproxy", "*", "-H", "column_separator:,", "-H", 'enclose:"', "-T", path, url)
        memory = peak_megabytes(pid)
    if bench.lakesh.rows("SELECT count(*) FROM streamed") != bench.lakesh.rows("SELECT count(*) FROM filed"):
        raise SystemExit(f"the two loads differ: {ours.stdout}")
    yield Result("Stream Load of 1 GB", "s", ours.seconds, "LOAD of a file", from_file.seconds)
    yield Result("Stream Load, peak memory", "MB", memory, "LOAD of a file", from_file.peak_megabytes)


def small_loads(bench: Bench) -> Iterator[Result]:
    """Sixteen clients load one table, while two more query it without pause."""
    bench.lakesh.run(f"CREATE TABLE small (__time TIMESTAMP, id BIGINT, kind STRING) {LAYOUT}")
    query = json.dumps({"query": "SELECT count(*), max(id) FROM small WHERE kind = 'k3'"})
    with daemon(bench, "serve") as (address, _), ThreadPoolExecutor(CLIENTS + 2) as pool:

        def send(connection: HTTPConnection, method: str, path: str, body: str, **headers: str) -> None:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            if b'"Fail"' in (text := reply.read()) or reply.status != 200:
                raise SystemExit(text)

        def load(client: int) -> None:
            connection = HTTPConnection(address)
            for number in range(client * LOADS_EACH, (client + 1) * LOADS_EACH):
                body = "".join(f"2025-03-01\t{number * ROWS_EACH + row}\tk{row % 7}\n" for row in range(ROWS_EACH))
                send(connection, "PUT", "/api/default/small/_stream_load", body, label=f"load-{number}")

        def ask() -> list[float]:
            connection, seconds = HTTPConnection(address), []
            while not all(each.done() for each in loaders):
                seconds.append(timed(lambda: send(connection, "POST", "/druid/v2/sql", query)))
            return seconds

        started, loaders = time.perf_counter(), [pool.submit(load, client) for client in range(CLIENTS)]
        askers = [pool.submit(ask) for _ in range(2)]
        for each in loaders:
            each.result()
        rate = CLIENTS * LOADS_EACH / (time.perf_counter() - started)
        busy = [seconds for each in askers for seconds in each.result()]
        connection = HTTPConnection(address)
        idle = median(timed(lambda: send(connection, "POST", "/druid/v2/sql", query)) for _ in range(21))
    rows = CLIENTS * LOADS_EACH * ROWS_EACH
    if bench.lakesh.rows("SELECT count(*), count(DISTINCT id) FROM small") != [[rows, rows]]:
        raise SystemExit("rows were lost or doubled")
    yield Result("small loads from 16 clients", "a second", rate)
    yield Result("a query meanwhile, median", "ms", median(busy) * 1000)
    yield Result("a query meanwhile, 99th percentile", "ms", quantiles(busy, n=100)[-1] * 1000)
    yield Result("the same query afterwards", "ms", idle * 1000)


def cluster(bench: Bench) -> Iterator[Result]:
    """Two executors of one thread each, beside one local process. Every run is a new client."""
    with daemon(bench, "scheduler") as (address, _):
        executor = ("executor", "--threads", "1", "--scheduler", address)
        with daemon(bench, *executor), daemon(bench, *executor):
            remote = replace(bench.lakesh, flags=("--cluster", address))
            for kind in dict.fromkeys(kind for kind, _ in bench.queries):
                texts = [text for each, text in bench.queries if each == kind]
                for text in texts:
                    is_shipped = "on the cluster at" in str(remote.rows(f"EXPLAIN {text}")[0])
                    if not is_shipped or not is_same(remote.rows(text), bench.lakesh.rows(text)):
                        raise SystemExit(f"it ran locally, or the answers differ: {text}")
                ours, local = (
                    geometric_mean(each.seconds([text])[0] for text in texts) for each in (remote, bench.lakesh)
                )
                yield Result(f"{kind} queries on the cluster", "ms", ours * 1000, "local, first run", local * 1000)
