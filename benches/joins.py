"""Joins over the tables of a chain of shops: 6 million items sold, on 1.5 million receipts."""

from collections.abc import Iterator
from statistics import geometric_mean

import duckdb

from bench import Bench, Result
from engines import Lakesh, duckdb_seconds, literal
from scans import check_answers, print_times, repeated, warm

TABLES = {
    "days": """SELECT i::INT AS day_id, DATE '2020-01-01' + i::INT AS day, year(day)::INT AS year,
        month(day)::INT AS month, isodow(day) > 5 AS is_weekend FROM range(1826) AS r(i)""",
    "regions": "SELECT i::INT AS region_id, 'region-' || i AS region FROM range(20) AS r(i)",
    "shops": """SELECT i::INT AS shop_id, 'shop-' || i AS shop, (hash(i, 1) % 20)::INT AS shop_region_id
        FROM range(400) AS r(i)""",
    "products": """SELECT i::INT AS product_id, 'product ' || md5(i::STRING) AS product,
        'brand-' || hash(i, 2) % 500 AS brand, 'aisle-' || hash(i, 3) % 25 AS aisle FROM range(50000) AS r(i)""",
    "customers": """SELECT i AS customer_id, 'customer-' || i AS customer, (hash(i, 4) % 20)::INT AS home_region_id,
        (1940 + hash(i, 5) % 65)::INT AS born FROM range(200000) AS r(i)""",
    "receipts": """SELECT i AS receipt_id, (hash(i, 6) % 180000)::BIGINT AS customer_id,
        (hash(i, 7) % 400)::INT AS shop_id, (hash(i, 8) % 1826)::INT AS day_id FROM range(1500000) AS r(i)""",
    "sales": """SELECT i // 4 AS receipt_id, (hash(i, 9) % 50000)::INT AS product_id,
        (1 + hash(i, 10) % 9)::INT AS quantity, (hash(i, 11) % 10000 / 100)::DECIMAL(9, 2) AS price
        FROM range(6000000) AS r(i)""",
    "refunds": "SELECT receipt_id, product_id, price AS refund FROM sales WHERE hash(receipt_id, product_id) % 25 = 0",
}

# Most name their largest table first, which is the worst order to join them in.
QUERIES = (
    """SELECT brand, sum(price * quantity) AS total
       FROM sales JOIN receipts USING (receipt_id) JOIN days USING (day_id) JOIN products USING (product_id)
       WHERE year = 2023 AND month = 12 AND aisle = 'aisle-3' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10""",
    """SELECT region, year, sum(price) FROM sales s, customers c, shops h, receipts r, regions, days d
       WHERE s.receipt_id = r.receipt_id AND r.customer_id = c.customer_id AND r.shop_id = h.shop_id
         AND r.day_id = d.day_id AND home_region_id = shop_region_id AND region_id = shop_region_id AND is_weekend
       GROUP BY 1, 2 ORDER BY 1, 2""",
    "SELECT aisle, count(*), sum(quantity) FROM sales JOIN products USING (product_id) GROUP BY 1 ORDER BY 1",
    """SELECT shop, sum(refund) AS total FROM sales JOIN refunds USING (receipt_id, product_id)
       JOIN receipts USING (receipt_id) JOIN shops USING (shop_id)
       WHERE quantity > 5 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10""",
    """SELECT born, count(*) FROM customers c
       WHERE NOT EXISTS (SELECT 1 FROM receipts r WHERE r.customer_id = c.customer_id) GROUP BY 1 ORDER BY 1""",
    """SELECT count(*), sum(price) FROM sales s JOIN products p USING (product_id)
       WHERE brand = 'brand-7' AND price > (SELECT avg(price) FROM sales o WHERE o.product_id = p.product_id)""",
    """SELECT customer, count(receipt_id) AS n FROM customers LEFT JOIN receipts USING (customer_id)
       WHERE born < 1960 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10""",
    """SELECT shop_id, count(*) AS n FROM receipts
       WHERE receipt_id IN (SELECT receipt_id FROM sales GROUP BY 1 HAVING sum(quantity) > 33)
       GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10""",
)


def joins(bench: Bench) -> Iterator[Result]:
    lakesh = Lakesh(bench.lakesh.binary, bench.folder / "shops")
    database = str(bench.folder / "shops.duckdb")
    with duckdb.connect(database) as connection:
        for name, rows in TABLES.items():
            path = literal(bench.folder / f"{name}.parquet")
            connection.execute(f"CREATE TABLE {name} AS {rows}; COPY {name} TO {path}; CHECKPOINT")
            lakesh.run(f"CREATE TABLE {name} AS SELECT * FROM {path}")
    check_answers(lakesh, database, QUERIES)
    ours = warm(lakesh.seconds(repeated(QUERIES)))
    theirs = warm(duckdb_seconds(database, "SELECT 1", repeated(QUERIES)))
    print_times(QUERIES, {"lakesh": ours, "DuckDB": theirs})
    yield Result("join queries, warm", "ms", 1000 * geometric_mean(ours), "DuckDB", 1000 * geometric_mean(theirs))
