"""Results as text: progress lines, the closing summary, and the Markdown page."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .. import STAGES
from .case import ALONE, AND, ANY_DTYPE, CPU_PROVIDER, DTYPES, SUITES, Accuracy
from .results import FAILED, ON_ORT, RIGHT, Failure, Report, Result, Status

SHOWN_FAILURES = 3
LINE_WIDTH = 200


def line(result: Result) -> str:
    return f"{result.status:<12} {result.entry} ({result.suite}, {result.dtype}){_note(result)}"


def _note(result: Result) -> str:
    if result.status in FAILED:
        worst = next(failure for failure in result.failures if failure.status == result.status)
        cases = {failure.case for failure in result.failures}
        where = f"{len(cases)} of {result.cases} cases" if result.cases else worst.case
        where += _stages_and_values(result)
        example = worst.detail.partition("\n")[0] if worst.detail.startswith("at [") else ""
        message = textwrap.shorten(worst.message, LINE_WIDTH) + (f"; {example}" if example else "")
        known = f" [known: {result.reason}]" if result.reason else ""
        return f": {where}: {message}{known}"
    notes = {
        Status.LEFT_OUT: result.reason,
        Status.FALLBACK: ", ".join(result.fallbacks),
        Status.CPU_PROVIDER: ", ".join(result.cpu_nodes),
    }
    return f": {notes[result.status]}" if result.status in notes else ""


def _stages_and_values(result: Result) -> str:
    found = {failure.stage for failure in result.failures if failure.stage}
    stages = [stage for stage in STAGES if stage in found] or list(found)
    is_late = result.cases and ALONE not in stages
    text = f", {'only ' * bool(is_late)}{'/'.join(stages)}" if stages else ""
    if result.suite != "special":
        return f"{text}, on plain values" if result.cases and result.suite != "errors" else text
    # The label of a special case ends with the name of its values.
    labels = [label for failure in result.failures for label in failure.case.split(AND) if ", " in label]
    names = dict.fromkeys(label.rpartition(", ")[2] for label in labels)
    return f"{text}, on special values ({', '.join(names)})" if names else text


def details(result: Result) -> str:
    """Every failing case. Those that repeat a fault already shown in full take two lines."""
    seen: Counter[str] = Counter()
    blocks = []
    for failure in result.failures:
        kind = failure.message if failure.status == Status.ERROR else failure.status
        seen[kind] += 1
        blocks.append(
            _block(failure, seen[kind] <= (1 if failure.status == Status.ERROR else SHOWN_FAILURES))
        )
    return "\n".join(blocks)


def _block(failure: Failure, in_full: bool) -> str:
    lines = [
        failure.message,
        failure.detail if in_full else "",
        failure.saved and f"saved in {failure.saved}",
    ]
    return f"    {failure.where}: {failure.call}\n" + textwrap.indent("\n".join(filter(None, lines)), " " * 8)


def summary(report: Report) -> str:
    results = report.results
    rows = _rates(results)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    failed = [line(result) for result in results if result.fails_run]
    if accuracies := _join(filter(None, map(_accuracy, report.runs))):
        table.append(f"Compared with {accuracies}")
    return "\n".join(["Failed:", *failed, "", *table] if failed else table)


def took_no_node(report: Report) -> str | None:
    """Says so, if the results show nothing of the provider. One that died or raised may have taken some."""
    if report.provider == CPU_PROVIDER or any(
        result.provider_nodes or result.status in (Status.CRASHED, Status.ERROR) for result in report.results
    ):
        return None
    return (
        f"{report.provider} took no node at all, so these results say nothing about it. "
        "Check its options and --dtype. With --log info it may say why."
    )


def _accuracy(run: dict[str, Any]) -> str:
    return str(Accuracy(run.get("precision"), run.get("rtol"), run.get("atol")))


def _rates(results: Iterable[Result]) -> list[list[str]]:
    groups: defaultdict[tuple[str, str], Counter[Status]] = defaultdict(Counter)
    for result in sorted(results, key=_order):
        groups[result.suite, result.dtype][result.status] += 1
    rows = [["suite", "dtype", "entries", "right", "no fallback", *Status]]
    for (suite, dtype), counts in groups.items():
        total = counts.total() - counts[Status.LEFT_OUT]
        rates = [_percent(sum(counts[status] for status in group), total) for group in (RIGHT, ON_ORT)]
        rows.append([suite, dtype, str(total), *rates, *(str(counts[status]) for status in Status)])
    return rows


def _percent(count: int, total: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{1000 * count // total / 10:.1f}%" if total else "-"


def _order(result: Result) -> tuple[int, int]:
    return SUITES.index(result.suite), (*DTYPES, ANY_DTYPE).index(result.dtype)


def markdown(report: Report) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    results = sorted(report.results, key=lambda result: (result.entry, _order(result)))
    blocks = [
        "# Supported ops",
        f"Written by `python -m torch_ort check --markdown` for `{report.provider}`, with {versions}. "
        "[Conformance](conformance.md) explains the suites and the statuses.",
        *([f"**{warning}**"] if (warning := took_no_node(report)) else []),
        "## Rates",
        _table(_rates(results)),
    ]
    sections = {
        "Runs behind these rates": _runs(report),
        "Stages": _stages(results),
        "Exceptions": _exceptions(r for r in results if r.status in FAILED),
        "Left out": _reasons(r for r in results if r.status == Status.LEFT_OUT),
        "Ops": _entries(r for r in results if r.suite not in ("modules", "optimizers")),
        "Modules": _entries(r for r in results if r.suite == "modules"),
        "Optimizers": _entries(r for r in results if r.suite == "optimizers"),
    }
    for title, rows in sections.items():
        if len(rows) > 1:
            blocks += [f"## {title}", _table(rows)]
    return "\n\n".join(blocks) + "\n"


def _runs(report: Report) -> list[list[str]]:
    """What was sampled, so that a rate is not taken for more than it covers."""
    has_accuracy = any(map(_accuracy, report.runs))
    rows = [["suites", "dtypes", "entries", "samples of each", "seed", *["tolerance"] * has_accuracy]]
    for run in report.runs:
        entries = "all" if run["ops"] == ["*"] else _join(f"`{pattern}`" for pattern in run["ops"])
        if run["fraction"] < 1:
            entries = f"a random {run['fraction']:.0%} of {entries}"
        samples = f"at most {run['samples']}" if run["samples"] else "all"
        samples = f"only {run['case']}" if run.get("case") else samples
        cells = [_join(run["suite"]), _join(run["dtype"]), entries, samples, str(run["seed"])]
        rows.append(cells + [_accuracy(run) or "the usual"] * has_accuracy)
    return rows


def _stages(results: Sequence[Result]) -> list[list[str]]:
    rows = [["suite", "cases", *(f"runs {stage}" for stage in STAGES)]]
    for suite in SUITES:
        if group := [result for result in results if result.suite == suite and result.runs]:
            runs = [sum(result.runs.get(stage, 0) for result in group) for stage in STAGES]
            rows.append([suite, *(f"{n:,}" for n in (sum(result.cases for result in group), *runs))])
    return rows


def _exceptions(results: Iterable[Result]) -> list[list[str]]:
    rows = [["entry", "suites", "dtypes", "status", "reason", "excused", "largest error"]]
    for cells, group in _by_reason(results):
        errors = [f.error for result in group for f in result.failures if f.error is not None]
        measured = f"{max(errors):.2g}" if errors else ""
        rows.append([*cells, group[0].limit or ("" if group[0].reason else "no"), measured])
    return rows


def _reasons(results: Iterable[Result]) -> list[list[str]]:
    return [["entry", "suites", "dtypes", "status", "reason"], *(cells for cells, _ in _by_reason(results))]


def _by_reason(results: Iterable[Result]) -> Iterator[tuple[list[str], list[Result]]]:
    groups: defaultdict[tuple[str, str, str, str | None], list[Result]] = defaultdict(list)
    for result in results:
        reason = result.reason or textwrap.shorten(result.failures[0].message, LINE_WIDTH)
        groups[result.entry, result.status, reason, result.limit].append(result)
    for (entry, status, reason, _), group in groups.items():
        suites, dtypes = _join(r.suite for r in group), _join(r.dtype for r in group)
        yield [f"`{entry}`", suites, dtypes, status, reason], group


def _entries(results: Iterable[Result]) -> list[list[str]]:
    """A row per entry, with each dtype under the worst status that it has in any suite."""
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.status != Status.LEFT_OUT and result.dtype != ANY_DTYPE:
            groups[result.entry].append(result)
    columns = {
        "on the provider": [Status.PROVIDER],
        "left to the CPU provider": [Status.CPU_PROVIDER],
        "PyTorch fallback": [Status.FALLBACK],
        "fails": list(FAILED),
    }
    column_of = {status: index for index, statuses in enumerate(columns.values()) for status in statuses}
    rows = [["entry", *columns, "ops that fall back"]]
    for entry, group in groups.items():
        worst: dict[str, int] = {}
        for result in group:
            worst[result.dtype] = max(worst.get(result.dtype, 0), column_of[result.status])
        cells = [_join(d for d in worst if worst[d] == index) for index in range(len(columns))]
        rows.append([f"`{entry}`", *cells, _join(f"`{op}`" for r in group for op in r.fallbacks)])
    return rows


def _join(items: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(items))


def _table(rows: list[list[str]]) -> str:
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
