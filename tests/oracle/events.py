"""Holds lakesh's event functions against ClickHouse's, and against a search of every chain: events.py LAKESH"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import combinations, pairwise
from random import Random

import chdb

USERS = 400
WINDOW = 12
# A user's events, as (second, kind), in order. The kind 0 is no step.
Events = list[tuple[int, int]]
Answers = dict[int, object]
STEPS = "kind = 1, kind = 2, kind = 3"


def random_users(random: Random, has_ties: bool) -> dict[int, Events]:
    users = {}
    for user in range(USERS):
        count = random.randint(1, 9)
        seconds = random.choices(range(25), k=count) if has_ties else random.sample(range(30), count)
        users[user] = sorted((second, random.choice([1, 1, 2, 2, 3, 3, 0])) for second in seconds)
    return users


def rows_of(users: dict[int, Events]) -> str:
    rows = [f"({user}, {second}, {kind})" for user, events in users.items() for second, kind in events]
    Random(0).shuffle(rows)
    return ", ".join(rows)


def ask_lakesh(binary: str, users: dict[int, Events], call: str) -> Answers:
    script = f"""CREATE TEMP TABLE events AS
        SELECT id, to_timestamp(second) AS t, kind FROM (VALUES {rows_of(users)}) v(id, second, kind);
        SELECT id, {call} FROM events GROUP BY id"""
    with tempfile.TemporaryDirectory() as lake:
        command = [binary, "--lake", lake, "--format", "json"]
        done = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True)
    return dict(json.loads(line).values() for line in done.stdout.splitlines())


def ask_clickhouse(users: dict[int, Events], call: str) -> Answers:
    query = f"SELECT id, {call} FROM values('id UInt32, t UInt32, kind UInt32', {rows_of(users)}) GROUP BY id"
    run: Callable[[str, str], object] = chdb.query
    return dict(json.loads(line) for line in str(run(query, "JSONCompactEachRow")).splitlines())


def longest_chain(events: Events, is_allowed: Callable[[Events, tuple[int, ...]], bool]) -> int:
    """Tries every choice of events for the steps."""
    for length in (3, 2, 1):
        for chain in combinations(range(len(events)), length):
            is_in_order = all(events[at][1] == step for step, at in enumerate(chain, 1))
            if is_in_order and events[chain[-1]][0] - events[chain[0]][0] <= WINDOW and is_allowed(events, chain):
                return length
    return 0


def has_no_repeat(events: Events, chain: tuple[int, ...]) -> bool:
    gaps = enumerate(pairwise(chain), 1)
    return all(not 1 <= kind <= taken + 1 for taken, (start, end) in gaps for _, kind in events[start + 1 : end])


MODES: dict[str, Callable[[Events, tuple[int, ...]], bool]] = {
    "default": lambda events, chain: True,
    "increase": lambda events, chain: all(events[a][0] < events[b][0] for a, b in pairwise(chain)),
    "fixed": lambda events, chain: all(b == a + 1 for a, b in pairwise(chain)),
    "deduplication": has_no_repeat,
}

# Ours, and ClickHouse's. Its other modes and its tests of time have rules of their own.
PAIRS = [
    (f"window_funnel({WINDOW}, 'default', t, {STEPS})", f"windowFunnel({WINDOW})(t, {STEPS})"),
    (f"window_funnel({WINDOW}, 'increase', t, {STEPS})", f"windowFunnel({WINDOW}, 'strict_increase')(t, {STEPS})"),
    (f"retention({STEPS})", f"retention({STEPS})"),
    *[
        (f"sequence_{ours}('{pattern}', t, {STEPS})", f"sequence{ours.title()}('{pattern}')(t, {STEPS})")
        for pattern in ("(?1)(?2)", "(?1).*(?2).*(?3)", "(?1).(?3)", "(?2)(?2).*(?1)", "(?1)(?t>5)(?2)")
        for ours in ("match", "count")
    ],
]


def comparisons() -> Iterator[tuple[str, dict[int, Events], Answers]]:
    """Each call, with the events to try it on and the answers that it must give."""
    users = random_users(Random(1), has_ties=False)
    for ours, theirs in PAIRS:
        yield ours, users, ask_clickhouse(users, theirs)
    users = random_users(Random(2), has_ties=True)
    for mode, is_allowed in MODES.items():
        expected: Answers = {user: longest_chain(events, is_allowed) for user, events in users.items()}
        yield f"window_funnel({WINDOW}, '{mode}', t, {STEPS})", users, expected


def main(binary: str) -> bool:
    all_agree = True
    for call, users, expected in comparisons():
        actual = ask_lakesh(binary, users, call)
        wrong = [user for user in users if actual.get(user) != expected[user]]
        print(f"{len(users) - len(wrong)} of {len(users)} agree: {call}")
        for user in wrong[:1]:
            print(f"  for {users[user]} lakesh gives {actual.get(user)}, not {expected[user]}")
            all_agree = False
    return all_agree


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
