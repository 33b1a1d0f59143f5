"""The event functions over 10 million events of 200,000 users, beside the same questions in plain SQL on DuckDB."""

import statistics
from collections.abc import Iterator

import duckdb

from bench import Bench, Result
from engines import duckdb_seconds, is_same, literal

# No user has two events at one time, so every question has one answer.
EVENTS = """
    SELECT TIMESTAMP '2025-03-01' + to_milliseconds(i * 259) AS t, (hash(i) % 200000)::BIGINT AS who,
           ['view', 'view', 'view', 'view', 'view', 'search', 'search', 'cart', 'cart', 'buy']
           [(hash(i, 1) % 10)::INT + 1] AS what
    FROM range(10000000) r(i)"""
BY_USER = "PARTITION BY who ORDER BY t"
DAYS = [f"t >= '2025-03-{day:02}' AND t < '2025-03-{day + 1:02}'" for day in (1, 2, 8)]

# The work, our query, and the ways to ask it in plain SQL. DuckDB's figure is that of its quickest.
QUESTIONS = (
    (
        "A funnel of three steps within a day",
        """SELECT steps, count(*) FROM
           (SELECT window_funnel(86400, 'default', t, what = 'view', what = 'cart', what = 'buy') AS steps
            FROM actions GROUP BY who)
           WHERE steps > 0 GROUP BY steps ORDER BY steps""",
        [
            """WITH views AS (SELECT who, t FROM actions WHERE what = 'view'),
               carts AS (SELECT who, c.t, v.t AS start FROM (FROM actions WHERE what = 'cart') c
                         ASOF JOIN views v USING (who, t) WHERE c.t <= v.t + INTERVAL 1 DAY),
               buys AS (SELECT who FROM (FROM actions WHERE what = 'buy') b
                        ASOF JOIN carts USING (who, t) WHERE b.t <= start + INTERVAL 1 DAY)
               SELECT steps, count(*) FROM
               (SELECT max(step) AS steps FROM (SELECT who, 1 AS step FROM views
                UNION ALL SELECT who, 2 FROM carts UNION ALL SELECT who, 3 FROM buys) GROUP BY who)
               GROUP BY steps ORDER BY steps""",
            f"""WITH viewed AS (SELECT *, max(t) FILTER (what = 'view') OVER ({BY_USER}) AS view_time
                                FROM actions WHERE what <> 'search'),
                carted AS (SELECT *, max(view_time) FILTER (what = 'cart') OVER ({BY_USER}) AS start FROM viewed)
                SELECT steps, count(*) FROM
                (SELECT max(CASE WHEN what = 'view' THEN 1 WHEN t > start + INTERVAL 1 DAY OR start IS NULL THEN 0
                                 WHEN what = 'cart' THEN 2 ELSE 3 END) AS steps FROM carted GROUP BY who)
                WHERE steps > 0 GROUP BY steps ORDER BY steps""",
        ],
    ),
    (
        "Retention on the next day and a week later",
        f"""SELECT count_if(r[1]), count_if(r[2]), count_if(r[3])
            FROM (SELECT retention({", ".join(DAYS)}) AS r FROM actions GROUP BY who)""",
        [
            f"""SELECT count_if(a), count_if(a AND b), count_if(a AND c) FROM
                (SELECT bool_or({DAYS[0]}) AS a, bool_or({DAYS[1]}) AS b, bool_or({DAYS[2]}) AS c
                 FROM actions GROUP BY who)"""
        ],
    ),
    (
        "Users who buy within an hour of a cart",
        """SELECT count_if(matches) FROM
           (SELECT sequence_match('(?1)(?t<=3600)(?2)', t, what = 'cart', what = 'buy') AS matches
            FROM actions GROUP BY who)""",
        [
            """SELECT count(DISTINCT a.who) FROM actions a JOIN actions b
               ON a.who = b.who AND b.t > a.t AND b.t <= a.t + INTERVAL 1 HOUR
               WHERE a.what = 'cart' AND b.what = 'buy'""",
            """SELECT count(DISTINCT who) FROM (FROM actions WHERE what = 'buy') b
               ASOF JOIN (FROM actions WHERE what = 'cart') c USING (who, t) WHERE b.t <= c.t + INTERVAL 1 HOUR""",
        ],
    ),
    (
        "Carts that a purchase follows",
        """SELECT sum(n) FROM
           (SELECT sequence_count('(?1)(?2)', t, what = 'cart', what = 'buy') AS n FROM actions GROUP BY who)""",
        [
            f"""SELECT count(*) FROM (SELECT what, lag(what) OVER ({BY_USER}) AS before
                FROM actions WHERE what IN ('cart', 'buy')) WHERE what = 'buy' AND before = 'cart'"""
        ],
    ),
    (
        "Sessions with pauses of up to six hours",
        f"""SELECT sum(session), max(session)
            FROM (SELECT sessionize(t, INTERVAL 6 HOUR) OVER ({BY_USER}) AS session FROM actions)""",
        [
            f"""SELECT sum(session), max(session) FROM
                (SELECT sum(starts) OVER ({BY_USER} ROWS UNBOUNDED PRECEDING) AS session FROM
                 (SELECT who, t, coalesce(t > lag(t) OVER ({BY_USER}) + INTERVAL 6 HOUR, true)::INT AS starts
                  FROM actions))"""
        ],
    ),
)


def funnels(bench: Bench) -> Iterator[Result]:
    path = bench.folder / "actions.parquet"
    duckdb.execute(f"COPY ({EVENTS}) TO {literal(path)}")
    bench.duckdb_load("actions", path)
    bench.lakesh.run(f"LOAD {literal(path)} INTO actions PARTITIONED BY DAY(t)")
    for work, query, plain_queries in QUESTIONS:
        rows = bench.lakesh.rows(query)
        with duckdb.connect(bench.database) as connection:
            if not all(is_same(rows, connection.execute(plain).fetchall()) for plain in plain_queries):
                raise SystemExit(f"the answers differ: {query}")
        ours = statistics.median(bench.lakesh.seconds([query] * 5)[2:])
        theirs = min(statistics.median(duckdb_seconds(bench.database, "", [plain] * 5)[2:]) for plain in plain_queries)
        yield Result(work, "ms", ours * 1000, "DuckDB", theirs * 1000)
