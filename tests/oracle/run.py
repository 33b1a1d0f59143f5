"""Checks lakesh's answers to generated SQL against DuckDB's.

Each seed makes a case: a few small tables and 50 to 100 statements, each with exactly one right answer. lakesh runs
the case twice, with its optimizer, indexes and shortcuts on and off. A failure is shrunk and printed as a script.
To repeat a case, give its seed and topic, and --statements 1.
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import time
from collections import Counter, deque
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace

from judge import REFUSED, Status, confirm, judge
from report import format_failure
from shrink import Shrinker, isolate
from statements import TOPICS, generate_case

from engines import Lakesh

PROGRESS_SECONDS = 10
MOST_SKIP_REASONS = 8
# Each case runs in a process of its own, so that a crash of DuckDB costs only that case.
PROCESSES = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Task:
    binary: str
    seed: int
    topic: str | None
    should_shrink: bool
    most_failures: int
    # Refusals that were already shown, and need no second script.
    known_refusals: frozenset[str]


@dataclass(frozen=True)
class Script:
    text: str
    # The reason, if lakesh refused the statement in its own words. Those for one reason are shown once.
    # Crashes and internal errors are all shown, since different faults end in the same message.
    refusal: str | None


@dataclass
class Tally:
    statuses: Counter[Status] = field(default_factory=Counter)
    failure_reasons: Counter[str] = field(default_factory=Counter)
    skip_reasons: Counter[str] = field(default_factory=Counter)
    undecided: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.statuses += other.statuses
        self.failure_reasons += other.failure_reasons
        self.skip_reasons += other.skip_reasons
        self.undecided += other.undecided

    def __str__(self) -> str:
        skipped = self.statuses[Status.SKIPPED] + self.statuses[Status.UNDECIDED]
        return f"{self.statuses[Status.PASSED]} passed, {self.statuses[Status.FAILED]} failed, {skipped} skipped"


def run_case(task: Task) -> tuple[Tally, list[Script]]:
    case = generate_case(task.seed, task.topic)
    lakesh = Lakesh(task.binary, threads=1 + task.seed % 2)
    verdicts = judge(lakesh, [case])[0]
    if any("timed out" in verdict.reason for verdict in verdicts):
        # A join of many tables makes millions of rows, which take too long in batches of one or two.
        case = replace(case, settings=())
        verdicts = judge(lakesh, [case])[0]
    verdicts = confirm(case, verdicts)
    tally = Tally()
    scripts: list[Script] = []
    known_refusals = set(task.known_refusals)
    for position, verdict in enumerate(verdicts):
        place = f"seed {task.seed}, statement {position + 1}"
        tally.statuses[verdict.status] += 1
        if verdict.status is Status.SKIPPED:
            tally.skip_reasons[verdict.reason] += 1
        elif verdict.status is Status.UNDECIDED:
            tally.undecided.append(place)
        elif verdict.status is Status.FAILED:
            tally.failure_reasons[verdict.reason] += 1
            if verdict.reason in known_refusals or len(scripts) >= task.most_failures:
                continue
            refusal = verdict.reason if verdict.reason.startswith(REFUSED) else None
            if refusal:
                known_refusals.add(refusal)
            failure = isolate(case, verdicts, position)
            if task.should_shrink:
                failure = Shrinker(lakesh, failure).shrink(verdicts[:position])
            scripts.append(Script(format_failure(f"{place}, --threads {lakesh.threads}", failure), refusal))
    return tally, scripts


def run_in_process(task: Task) -> tuple[Tally, list[Script]]:
    try:
        with ProcessPoolExecutor(1, mp_context=PROCESSES) as process:
            return process.submit(run_case, task).result()
    except BrokenProcessPool:
        tally = Tally()
        count = len(generate_case(task.seed, task.topic).statements)
        tally.statuses[Status.SKIPPED] = count
        tally.skip_reasons[f"DuckDB crashed on seed {task.seed}"] = count
        return tally, []


def run_cases(options: argparse.Namespace) -> Tally:
    """Runs consecutive seeds, and prints their failures in that order."""
    total = Tally()
    known_refusals: set[str] = set()
    scripts_left = options.most_failures
    next_seed = options.seed
    running: deque[Future[tuple[Tally, list[Script]]]] = deque()
    started = last_progress = time.monotonic()
    with ThreadPoolExecutor(options.jobs) as pool:
        while scripts_left > 0 and total.statuses.total() < options.statements:
            # A case has at most 100 statements, so this starts none that turns out not to be needed.
            while len(running) < 2 * options.jobs and total.statuses.total() + 100 * len(running) < options.statements:
                task = Task(
                    binary=options.lakesh,
                    seed=next_seed,
                    topic=options.topic,
                    should_shrink=not options.no_shrink,
                    most_failures=scripts_left,
                    known_refusals=frozenset(known_refusals),
                )
                running.append(pool.submit(run_in_process, task))
                next_seed += 1
            tally, scripts = running.popleft().result()
            total.add(tally)
            for script in scripts:
                if scripts_left > 0 and script.refusal not in known_refusals:
                    print(script.text, flush=True)
                    scripts_left -= 1
                    if script.refusal:
                        known_refusals.add(script.refusal)
            if time.monotonic() - last_progress >= PROGRESS_SECONDS:
                last_progress = time.monotonic()
                print(f"after {last_progress - started:.0f} s: {total}", file=sys.stderr, flush=True)
        pool.shutdown(cancel_futures=True)
    return total


def print_summary(total: Tally) -> None:
    if total.skip_reasons:
        print("DuckDB's commonest refusals:")
        for reason, count in total.skip_reasons.most_common(MOST_SKIP_REASONS):
            print(f"{count:7}  {reason}")
    if total.undecided:
        print(f"{len(total.undecided)} undecided and skipped, because DuckDB disagrees with itself:")
        for place in total.undecided:
            print(f"         {place}")
    if total.failure_reasons:
        print("Failures:")
        for reason, count in total.failure_reasons.most_common():
            print(f"{count:7}  {reason}")
    print(total)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lakesh", metavar="LAKESH", help="the binary to test")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="the first seed (default 1)")
    parser.add_argument(
        "--statements", type=positive, default=2000, metavar="N", help="run cases until N are judged (default 2000)"
    )
    parser.add_argument(
        "--jobs", type=positive, default=os.cpu_count() or 1, metavar="N", help="cases at once (default: one a core)"
    )
    parser.add_argument("--no-shrink", action="store_true", help="print failures as they were generated")
    parser.add_argument(
        "--most-failures", type=positive, default=10, metavar="N", help="stop after printing N failures (default 10)"
    )
    parser.add_argument("--topic", choices=list(TOPICS), help="generate only statements of this topic")
    options = parser.parse_args()
    if shutil.which(options.lakesh) is None:
        parser.error(f"{options.lakesh} is not a program")
    return options


def main() -> int:
    options = parse_options()
    PROCESSES.set_forkserver_preload(["duckdb"])
    total = run_cases(options)
    print_summary(total)
    return 1 if total.statuses[Status.FAILED] else 0


if __name__ == "__main__":
    sys.exit(main())
