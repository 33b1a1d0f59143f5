"""Prints a failure as a script that can be piped into lakesh."""

from answers import Answer, Refusal, printed_row
from shrink import Failure
from tree import Dialect
from values import Value

from engines import UNOPTIMIZED_SETTINGS, setup_script

MOST_ROWS = 20


def format_value(value: Value) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, tuple):
        return "[" + ", ".join(map(format_value, value)) + "]"
    return "''" if value == "" else str(value)


def format_answer(title: str, answer: Answer, is_ordered: bool) -> list[str]:
    if isinstance(answer, Refusal):
        return [f"-- {title}: an error", *(f"--   {line[:300]}" for line in answer.message.splitlines()[:6])]
    rows = [" | ".join(map(format_value, printed_row(row))) for row in answer]
    if not is_ordered:
        rows.sort()
    lines = [f"-- {title}: {len(rows)} {'row' if len(rows) == 1 else 'rows'}"]
    lines += [f"--   {row}" for row in rows[:MOST_ROWS]]
    if len(rows) > MOST_ROWS:
        lines.append("--   ...")
    return lines


def format_failure(heading: str, failure: Failure) -> str:
    case = failure.case
    verdict = failure.verdict
    statement = verdict.statement
    script = [*case.settings, *(() if verdict.is_optimized else UNOPTIMIZED_SETTINGS)]
    script += setup_script(case, Dialect.LAKESH)
    script += [each.tree.render(Dialect.LAKESH) for each in case.statements]
    if statement.target:
        script.append(f"SELECT * FROM {statement.target}")
    lines = [f"-- {heading}: {verdict.reason}", *(f"{text};" for text in script)]
    lines += format_answer("expected", verdict.expected, statement.is_ordered)
    if verdict.actual is not None:
        lines += format_answer("actual", verdict.actual, statement.is_ordered)
    if not isinstance(verdict.actual, Refusal):
        lines.append(f"-- DuckDB was asked: {statement.tree.render(Dialect.DUCKDB)}")
    return "\n".join(lines) + "\n"
