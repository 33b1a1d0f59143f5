"""Queries on the one large table, beside DuckDB and Hyper."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean, median

import duckdb

from bench import Bench, Result
from engines import DUCKDB, Lakesh, duckdb_seconds, hyper_seconds, is_same, literal, run

# Each query runs this many times in a row, and the first run does not count as warm.
RUNS = 4


def repeated(texts: Sequence[str]) -> list[str]:
    return [text for text in texts for _ in range(RUNS)]


def warm(seconds: Sequence[float]) -> list[float]:
    """Each query's time, from those of its `repeated` runs."""
    return [median(seconds[at + 1 : at + RUNS]) for at in range(0, len(seconds), RUNS)]


def check_answers(lakesh: Lakesh, database: str, texts: Sequence[str]) -> None:
    """Each query runs three times, so that the last answer comes from the cache."""
    with duckdb.connect(database) as connection:
        for text in texts:
            if not is_same(lakesh.rows(text, text, text), connection.execute(text).fetchall() * 3):
                raise SystemExit(f"the answers differ: {text}")


def print_times(texts: Sequence[str], columns: dict[str, list[float]]) -> None:
    print("".join(f"{name:>14}" for name in columns), " (ms)", file=sys.stderr)
    for text, *times in zip(texts, *columns.values(), strict=True):
        print("".join(f"{seconds * 1000:14.1f}" for seconds in times), "", " ".join(text.split())[:70], file=sys.stderr)


def mean_of(bench: Bench, seconds: list[float], wanted: str) -> float:
    """Of the queries of one class, in milliseconds."""
    return 1000 * geometric_mean(each for each, (kind, _) in zip(seconds, bench.queries, strict=True) if kind == wanted)


def queries(bench: Bench) -> Iterator[Result]:
    texts = [text for _, text in bench.queries]
    check_answers(bench.lakesh, bench.database, texts)
    view = f"CREATE VIEW edits AS FROM {literal(bench.table)}"
    times = {
        "lakesh": warm(bench.lakesh.seconds(repeated(texts))),
        "DuckDB": warm(duckdb_seconds(bench.database, "SELECT 1", repeated(texts))),
        "Hyper": warm(hyper_seconds(bench.folder / "peer.hyper", bench.table, repeated(texts))),
        "lakesh, first": [bench.lakesh.seconds([text])[0] for text in texts],
        "DuckDB, first": [duckdb_seconds(":memory:", view, [text])[0] for text in texts],
    }
    print_times(texts, times)
    for kind in dict.fromkeys(kind for kind, _ in bench.queries):
        mean = {name: mean_of(bench, seconds, kind) for name, seconds in times.items()}
        yield Result(f"{kind} queries, warm", "ms", mean["lakesh"], "DuckDB", mean["DuckDB"])
        yield Result(f"{kind} queries, warm", "ms", mean["lakesh"], "Hyper", mean["Hyper"])
        yield Result(
            f"{kind} queries, first run", "ms", mean["lakesh, first"], "DuckDB on Parquet", mean["DuckDB, first"]
        )
    one_shot = median(bench.lakesh.run(texts[0]).seconds for _ in range(5))
    cli_one_shot = median(run(DUCKDB, "-readonly", bench.database, "-c", texts[0]).seconds for _ in range(5))
    yield Result("one-shot query, whole process", "ms", one_shot * 1000, "DuckDB CLI", cli_one_shot * 1000)


def threads(bench: Bench) -> Iterator[Result]:
    texts = repeated([text for _, text in bench.queries])
    on_all = warm(bench.lakesh.seconds(texts))
    on_one = warm(replace(bench.lakesh, flags=("--threads", "1")).seconds(texts))
    for kind in dict.fromkeys(kind for kind, _ in bench.queries):
        ours, alone = mean_of(bench, on_all, kind), mean_of(bench, on_one, kind)
        yield Result(f"{kind} queries, warm", "ms", ours, "lakesh on one thread", alone)
