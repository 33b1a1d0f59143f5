"""Correlated subqueries over a million rows with a thousand distinct values, beside the joins that they stand for."""

import statistics
from collections.abc import Iterator

from bench import Bench, Result

TABLES = (
    "CREATE TABLE outer_rows AS SELECT value % 1000 AS k, value % 97 AS x FROM range(1000000)",
    "CREATE TABLE inner_rows AS SELECT value % 1500 AS k, value AS v FROM range(20000)",
)
KEYS = "(SELECT DISTINCT k FROM outer_rows)"

# The work, the query with a subquery, and the same question with joins alone.
PAIRS = (
    (
        "A count for an equal key",
        "SELECT sum((SELECT count(*) FROM inner_rows i WHERE i.k = o.k)) FROM outer_rows o",
        "SELECT sum(n) FROM outer_rows LEFT JOIN (SELECT k, count(*) AS n FROM inner_rows GROUP BY k) USING (k)",
    ),
    (
        "A count for lesser keys",
        "SELECT sum((SELECT count(*) FROM inner_rows i WHERE i.k < o.k)) FROM outer_rows o",
        f"""SELECT sum(n) FROM outer_rows LEFT JOIN
            (SELECT d.k, count(*) AS n FROM {KEYS} d JOIN inner_rows i ON i.k < d.k GROUP BY d.k) USING (k)""",
    ),
    (
        "The latest row for a key",
        "SELECT sum((SELECT v FROM inner_rows i WHERE i.k = o.k ORDER BY v DESC LIMIT 1)) FROM outer_rows o",
        """SELECT sum(v) FROM outer_rows LEFT JOIN
           (SELECT * FROM inner_rows QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1) USING (k)""",
    ),
    (
        "EXISTS beside OR",
        """SELECT count(*) FROM outer_rows o
           WHERE x = 0 OR EXISTS (SELECT 1 FROM inner_rows i WHERE i.k = o.k AND v < 500)""",
        """SELECT count(*) FROM outer_rows o LEFT JOIN (SELECT DISTINCT k FROM inner_rows WHERE v < 500) i
           ON i.k = o.k WHERE x = 0 OR i.k IS NOT NULL""",
    ),
    (
        "NOT IN",
        "SELECT count(*) FROM outer_rows WHERE k NOT IN (SELECT k FROM inner_rows WHERE v < 500)",
        "SELECT count(*) FROM outer_rows ANTI JOIN (SELECT DISTINCT k FROM inner_rows WHERE v < 500) USING (k)",
    ),
)


def subqueries(bench: Bench) -> Iterator[Result]:
    bench.lakesh.run(*TABLES)
    for work, subquery, join in PAIRS:
        if bench.lakesh.rows(subquery) != bench.lakesh.rows(join):
            raise SystemExit(f"the answers differ: {subquery}")
        ours, by_hand = (statistics.median(bench.lakesh.seconds([query] * 8)[1:]) for query in (subquery, join))
        yield Result(work, "ms", ours * 1000, "the join, by hand", by_hand * 1000)
