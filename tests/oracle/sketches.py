"""Has lakesh and Apache's Python library read and merge each other's sketches: sketches.py LAKESH"""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import datasketches

# From an empty sketch, through each of its forms, to one that only estimates.
COUNTS = [0, 1, 5, 300, 3000, 100_000]
# An SQL expression of `value`, and the same in Python.
ITEMS: dict[str, Callable[[int], object]] = {
    "value": int,
    "'user ' || value": "user {}".format,
    "CAST(value + 0.5 AS DOUBLE)": lambda n: n + 0.5,
}
Comparison = tuple[str, float, float]


class Lakesh:
    def __init__(self, binary: str) -> None:
        self.binary = binary

    def row(self, query: str) -> list[str]:
        with tempfile.TemporaryDirectory() as lake:
            command = [self.binary, "--lake", lake, "--format", "json"]
            done = subprocess.run(command, input=query, stdout=subprocess.PIPE, text=True, check=True)
        return list(json.loads(done.stdout).values())


def literal(sketch: bytes) -> str:
    return f"X'{sketch.hex()}'"


def distinct_counts(lakesh: Lakesh, count: int, item: str) -> Iterator[Comparison]:
    """Both hash a value alike, so the union of their sketches is no larger than either."""
    hll = datasketches.hll_sketch(12, datasketches.HLL_4)
    theta = datasketches.update_theta_sketch(14)
    for number in range(count):
        hll.update(ITEMS[item](number))
        theta.update(ITEMS[item](number))
    our_hll, our_theta, hll_estimate, theta_estimate, *of_theirs = lakesh.row(
        f"""SELECT hex(h), hex(t), hll_sketch_estimate(h) AS a, theta_sketch_estimate(t) AS b,
            hll_sketch_estimate({literal(hll.serialize_compact())}) AS c,
            hll_sketch_estimate({literal(hll.serialize_updatable())}) AS d,
            theta_sketch_estimate({literal(theta.compact().serialize())}) AS e,
            theta_sketch_estimate({literal(theta.compact().serialize(compress=True))}) AS f,
            theta_sketch_estimate(theta_sketch_not(t, {literal(theta.compact().serialize())})) AS g
        FROM (SELECT ds_hll({item}) AS h, ds_theta({item}) AS t FROM range({count}))"""
    )
    read_hll = datasketches.hll_sketch.deserialize(bytes.fromhex(our_hll))
    read_theta = datasketches.compact_theta_sketch.deserialize(bytes.fromhex(our_theta))
    yield "Python reads HLL", read_hll.get_estimate(), float(hll_estimate)
    yield "Python reads theta", read_theta.get_estimate(), float(theta_estimate)
    expected = {
        "lakesh reads compact HLL": hll.get_estimate(),
        "lakesh reads updatable HLL": hll.get_estimate(),
        "lakesh reads theta": theta.get_estimate(),
        "lakesh reads compressed theta": theta.get_estimate(),
        "theta sketches of the same values differ in nothing": 0,
    }
    for (what, value), actual in zip(expected.items(), of_theirs, strict=True):
        yield what, float(actual), value
    yield "an HLL union with the same values adds nothing", union_estimate(hll, read_hll), union_estimate(hll, hll)


def union_estimate(first: datasketches.hll_sketch, second: datasketches.hll_sketch) -> float:
    union = datasketches.hll_union(12)
    union.update(first)
    union.update(second)
    return float(union.get_estimate())


def quantiles(lakesh: Lakesh, count: int) -> Iterator[Comparison]:
    theirs = datasketches.quantiles_doubles_sketch(128)
    for number in range(count):
        theirs.update(number)
    ours, our_median, their_median = lakesh.row(
        f"""SELECT hex(q), ds_get_quantile(q, 0.5) AS a, ds_get_quantile({literal(theirs.serialize())}, 0.5) AS b
        FROM (SELECT ds_quantiles_sketch(value) AS q FROM range({count}))"""
    )
    read = datasketches.quantiles_doubles_sketch.deserialize(bytes.fromhex(ours))
    yield "Python counts the numbers in quantiles", read.n, count
    if count:
        yield "Python reads quantiles", read.get_quantile(0.5, inclusive=True), float(our_median)
        yield "lakesh reads quantiles", float(their_median), theirs.get_quantile(0.5, inclusive=True)


def main(binary: str) -> bool:
    lakesh = Lakesh(binary)
    results = []
    for count in COUNTS:
        by_item = {item: distinct_counts(lakesh, count, item) for item in ITEMS}
        for item, comparisons in [*by_item.items(), ("value", quantiles(lakesh, count))]:
            for what, actual, expected in comparisons:
                results.append(math.isclose(actual, expected, rel_tol=1e-6))
                if not results[-1]:
                    print(f"{what}, for {count} of {item}: {actual}, not {expected}")
    print(f"{sum(results)} of {len(results)} readings of sketches agree")
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
