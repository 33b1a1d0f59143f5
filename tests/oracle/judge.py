"""Holds lakesh's answers against DuckDB's."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from answers import Answer, Refusal, same_rows
from statements import Case, Statement

from engines import Lakesh, ask_duckdb

REFUSED = "refused"
INTERNALS = re.compile(
    r"panic|a fault in lakesh|[Ii]nternal|DataFusion|Arrow|[Pp]hysical|[Ll]ogical ?[Pp]lan|Optimizer rule"
    r"|Utf8|U?Int(8|16|32|64)|Float64|Decimal(128|256)|\w+Exec\b|\w \{ \w+:|outer_ref|\b__[a-z]"
)


class Status(Enum):
    PASSED = auto()
    FAILED = auto()
    # DuckDB refused the statement.
    SKIPPED = auto()
    # DuckDB's answer depends on its optimizer.
    UNDECIDED = auto()


@dataclass(frozen=True)
class Verdict:
    statement: Statement
    status: Status
    expected: Answer
    # What went wrong, without the details that differ between failures of one kind.
    reason: str = ""
    actual: Answer | None = None
    # Whether lakesh's optimizer was on when it failed.
    is_optimized: bool = True


def summary(message: str) -> str:
    """The first line of an error, without the names and numbers that the generator chose."""
    line = message.partition("\n")[0]
    line = re.sub(r"\b[atq]\d+\.\w+", "column", line)
    return re.sub(r"\d+", "N", line)[:110]


def must_fail(statement: Statement, expected: Answer) -> bool:
    return statement.may_fail and isinstance(expected, Refusal) and "More than one row" in expected.message


def is_skipped(statement: Statement, expected: Answer) -> bool:
    return isinstance(expected, Refusal) and not must_fail(statement, expected)


def fault(statement: Statement, expected: Answer, actual: Answer) -> str | None:
    """What is wrong with lakesh's answer, if anything."""
    if isinstance(actual, Refusal):
        if actual.is_crash:
            return f"crash: {summary(actual.message)}"
        if INTERNALS.search(actual.message):
            return f"internals shown: {summary(actual.message)}"
        if isinstance(expected, Refusal) and re.search(r"\brows?\b", summary(actual.message)):
            return None
        return f"{REFUSED}: {summary(actual.message)}"
    if isinstance(expected, Refusal):
        return "no error for a scalar subquery with two rows"
    if not same_rows(expected, actual, is_ordered=False):
        return "wrong rows"
    if statement.is_ordered and not same_rows(expected, actual, is_ordered=True):
        return "wrong order"
    return None


def judge(lakesh: Lakesh, cases: list[Case], modes: tuple[bool, ...] = (True, False)) -> list[list[Verdict]]:
    """Gives verdicts on each case's statements. `modes` says whether lakesh's optimizer is on, for each run."""
    expected = ask_duckdb(cases, is_optimized=True)
    accepted = []
    for case, answers in zip(cases, expected, strict=True):
        pairs = zip(case.statements, answers, strict=True)
        statements = tuple(statement for statement, answer in pairs if not is_skipped(statement, answer))
        accepted.append(replace(case, statements=statements))
    # A case with nothing left to ask is not run, and so sets up no tables for the next one.
    runnable = [case for case in accepted if case.statements]
    runs = {mode: iter(lakesh.ask(runnable, mode)) for mode in modes}
    verdicts = []
    for case, asked, answers in zip(cases, accepted, expected, strict=True):
        actual = {mode: next(run) if asked.statements else [] for mode, run in runs.items()}
        verdicts.append(compare(case, answers, actual))
    return verdicts


def compare(case: Case, expected: list[Answer], actual: dict[bool, list[Answer]]) -> list[Verdict]:
    """Stops at a crash, or at a change that leaves the engines with different tables."""
    verdicts = []
    position = 0
    for statement, answer in zip(case.statements, expected, strict=True):
        if isinstance(answer, Refusal) and is_skipped(statement, answer):
            verdicts.append(Verdict(statement, Status.SKIPPED, answer, summary(answer.message)))
            continue
        if any(position >= len(answers) for answers in actual.values()):
            break
        verdict = Verdict(statement, Status.PASSED, answer)
        for is_optimized, answers in actual.items():
            reason = fault(statement, answer, answers[position])
            if reason:
                verdict = Verdict(statement, Status.FAILED, answer, reason, answers[position], is_optimized)
                break
        verdicts.append(verdict)
        position += 1
        if statement.target and verdict.status is Status.FAILED:
            break
    return verdicts


def confirm(case: Case, verdicts: list[Verdict]) -> list[Verdict]:
    """Asks DuckDB again without its optimizer. Where it then gives other rows, a wrong answer is undecided."""
    if not any(isinstance(verdict.actual, list) for verdict in verdicts):
        return verdicts
    asked = [verdict for verdict in verdicts if isinstance(verdict.actual, list) or is_applied_change(verdict)]
    statements = tuple(verdict.statement for verdict in asked)
    answers = ask_duckdb([replace(case, statements=statements)], is_optimized=False)[0]
    doubted = set()
    for verdict, answer in zip(asked, answers, strict=True):
        if isinstance(verdict.actual, list) and isinstance(answer, list):
            if fault(verdict.statement, verdict.expected, answer):
                doubted.add(verdict.statement)
    return [
        replace(verdict, status=Status.UNDECIDED) if verdict.statement in doubted else verdict for verdict in verdicts
    ]


def is_applied_change(verdict: Verdict) -> bool:
    return verdict.statement.target is not None and verdict.status is Status.PASSED
