"""Runs sql/pipeline.sql over a month of untidy files, and holds its tables against DuckDB: pipeline.py LAKESH [SEED]

The job runs once a day, and is killed at a random moment on most days.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import duckdb

from engines import DUCKDB_CONFIG, DUCKDB_SETTINGS

JOB = Path(__file__).parents[2] / "sql" / "pipeline.sql"
START = datetime(2025, 2, 14, tzinfo=UTC)
DAYS = 30
MAX_DELAY_DAYS = 5
Sale = dict[str, str | int | None]

LATEST_REVISIONS = """CREATE TABLE sales AS
    FROM read_json($files, columns = {
        __time: 'TIMESTAMPTZ', id: 'BIGINT', revision: 'INT', customer: 'TEXT', cents: 'BIGINT',
        coupon: 'BIGINT', channel: 'TEXT'})
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY revision DESC) = 1"""
SALES = "SELECT epoch_ms(__time), id, revision, customer, cents, coupon, channel FROM sales ORDER BY id"
# lakesh's query, and DuckDB's.
COMPARISONS = [
    (SALES, SALES),
    (
        """SELECT epoch_ms(__time), sales, cents, median_cents, THETA_SKETCH_ESTIMATE(customers)
        FROM daily_sales ORDER BY 1""",
        """SELECT epoch_ms(date_trunc('day', __time)), count(*), sum(cents), median(cents), count(DISTINCT customer)
        FROM sales GROUP BY 1 ORDER BY 1""",
    ),
    (
        "SELECT epoch_ms(__time), sales, cents, customers FROM monthly_sales ORDER BY 1",
        """SELECT epoch_ms(date_trunc('month', __time)), count(*), sum(cents), count(DISTINCT customer)
        FROM sales GROUP BY 1 ORDER BY 1""",
    ),
]


@dataclass(frozen=True)
class Delivery:
    name: str
    text: str


def sales_of_hour(random: Random, hour: int, earlier: list[Sale]) -> list[Sale]:
    """New sales, and new revisions of earlier ones. The fields drift as the month goes on."""
    day = hour // 24
    sales = []
    for _ in range(random.randint(1, 6)):
        if earlier and random.random() < 0.3:
            sale = random.choice(earlier)
        else:
            at = START + timedelta(hours=hour, seconds=random.randrange(3600))
            sale = {"__time": at.isoformat(), "id": len(earlier), "customer": f"c{random.randrange(300)}"}
            earlier.append(sale)
        sale["revision"] = int(sale.get("revision") or 0) + 1
        sale["cents"] = random.randrange(100, 9000)
        if day >= 5:
            sale["coupon"] = random.choice([None, 5, 10]) if day >= 15 else None
        if day >= 20:
            sale["channel"] = random.choice(["web", "shop"])
        sales.append(dict(sale))
    return sales


def deliveries_by_day(random: Random, mishaps: Counter[str]) -> dict[int, list[Delivery]]:
    days = defaultdict(list)
    earlier: list[Sale] = []
    for hour in range(DAYS * 24):
        name = f"{START + timedelta(hours=hour):%Y-%m-%dT%H}"
        text = "".join(json.dumps(sale) + "\n" for sale in sales_of_hour(random, hour, earlier))
        on_time = hour // 24
        later = on_time + random.randint(1, MAX_DELAY_DAYS)
        [mishap] = random.choices(["whole", "late", "repeated", "cut"], weights=[80, 10, 5, 5])
        mishaps[mishap] += 1
        days[later if mishap in ("late", "cut") else on_time].append(Delivery(name, text))
        if mishap == "repeated":
            days[later].append(Delivery(f"{name}-again", text))
        if mishap == "cut":
            days[on_time].append(Delivery(name, text[: -random.randint(2, 20)]))
    return days


def deliver(delivery: Delivery, inbox: Path) -> None:
    path = inbox / f"{delivery.name}.json"
    path.write_text(delivery.text)
    # So that the job need not wait for it to settle.
    a_minute_ago = time.time() - 60
    os.utime(path, (a_minute_ago, a_minute_ago))


def run_job(lakesh: list[str], inbox: Path, seconds: float | None) -> bool:
    """Returns false if it was killed, after `seconds`."""
    command = [*lakesh, "--var", f"inbox={inbox}/*.json", "-f", str(JOB)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return False
    if done.returncode != 0:
        sys.exit(f"the job failed:\n{done.stderr}")
    return True


def run_month(lakesh: list[str], inbox: Path, random: Random) -> None:
    mishaps: Counter[str] = Counter()
    kills = 0
    usual_seconds = 0.5
    for _, deliveries in sorted(deliveries_by_day(random, mishaps).items()):
        for delivery in deliveries:
            deliver(delivery, inbox)
        started = time.monotonic()
        if run_job(lakesh, inbox, random.uniform(0, usual_seconds) if random.random() < 0.7 else None):
            usual_seconds = time.monotonic() - started
        else:
            kills += 1
    run_job(lakesh, inbox, None)
    print(f"{kills} kills, and these files: {dict(mishaps)}")
    if not kills:
        sys.exit("the job was never killed")


def ask_lakesh(lakesh: list[str], query: str) -> list[tuple[object, ...]]:
    done = subprocess.run([*lakesh, "--format", "json", "-e", query], stdout=subprocess.PIPE, text=True, check=True)
    return [tuple(json.loads(line).values()) for line in done.stdout.splitlines()]


def main(binary: str, seed: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        inbox = Path(folder, "inbox")
        inbox.mkdir()
        lakesh = [binary, "--lake", f"{folder}/lake"]
        run_month(lakesh, inbox, Random(seed))
        database = duckdb.connect(config=DUCKDB_CONFIG)
        database.execute(DUCKDB_SETTINGS).execute(LATEST_REVISIONS, {"files": f"{inbox}/*.json"})
        # Merging would hide a file that was loaded twice, so the rows of all loads are counted too.
        lines = sum(len(path.read_text().splitlines()) for path in inbox.iterdir())
        loaded = "SELECT count(*) FROM table_changes('arrivals', 0) WHERE _change_type = 'insert'"
        all_agree = True
        for ours, theirs in [*COMPARISONS, (loaded, f"SELECT {lines}")]:
            actual = ask_lakesh(lakesh, ours)
            expected = database.execute(theirs).fetchall()
            print(f"{sum(a == b for a, b in zip(actual, expected, strict=False))} of {len(expected)} agree: {ours}")
            all_agree &= actual == expected
        return all_agree


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 0))
