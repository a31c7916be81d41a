"""How figures and tables are written."""

from benchmarks.comparison import Record
from benchmarks.results import is_valid
from benchmarks.sides import BASELINE


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def difference(seconds: float) -> str:
    return f"{seconds:+z.2f} s"


def describe_speed(side: str, record: Record) -> str:
    if side == BASELINE:
        return duration(record["step_seconds"])
    if not is_valid(record):
        return "wrong result"
    return "{median:.2f}x ({low:.2f}-{high:.2f})".format(**record["speed"])


def describe_first_steps(side: str, record: Record) -> str:
    total = duration(sum(record["first_steps_seconds"]))
    return total if side == BASELINE else f"{total} ({difference(record['extra_first_steps_seconds'])})"


def describe_setup(side: str, record: Record) -> str:
    steps = record["first_steps_seconds"]
    return " / ".join(map(duration, (record["setup_seconds"], steps[0], steps[9])))


def describe_catch_up(side: str, record: Record) -> str:
    return step_number(record["catch_up"]) if is_valid(record) else "wrong result"


def step_number(catch_up: Record | None) -> str:
    if catch_up is None:
        return "never"
    return f"{catch_up['step']:,}" + (" (extrapolated)" if catch_up["extrapolated"] else "")


def describe_memory(side: str, record: Record) -> str:
    peak = f"{record['usage']['peak_bytes'] / 2**20:,.0f}"
    return peak if side == BASELINE else f"{peak} ({record['memory_ratio']:.2f}x)"
