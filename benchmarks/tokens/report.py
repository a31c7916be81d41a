"""Turns the results into Markdown."""

from benchmarks.cells import duration, table
from benchmarks.comparison import Record
from benchmarks.results import Results
from benchmarks.tokens.sides import SIDES

_HEADER = [
    "Weights",
    "Side",
    "Tokens a second",
    "Speed",
    "Token, in reads",
    "First token",
    "First reply",
    "Peak MiB",
]
# With four bits come a scale of 32 and a zero of 8 for each 32 weights.
_BITS = {"float32": 32, "bfloat16": 16, "float16": 16, "int8": 8, "int4": 5.25}


def markdown(results: Results) -> str:
    task, rows, notes = results["task"], [], []
    for weights, records in results["weights"].items():
        for side, record in records.items():
            rows.append([weights, SIDES[side], *_cells(record)])
            if "error" in record:
                notes.append(f"- {SIDES[side]}, {weights}: `{record['error'][:200].replace('`', '')}`")
            elif fallbacks := record["usage"].get("fallbacks"):
                notes.append(f"- {SIDES[side]}, {weights}: PyTorch computed {', '.join(sorted(fallbacks))}.")
        reads = _BITS[weights] / 32
        limit = 1 / (reads * records["cpu"]["read_seconds"])
        rows.append([weights, "limit of memory", f"{limit:.0f}", "", f"{reads:.2f}"])
    versions = ", ".join(f"{name} {version}" for name, version in results["machine"]["versions"].items())
    caption = (
        f"{task['model']}: {task['tokens']} tokens after {task['prompt']:,}, batch {task['batch']}, "
        f"beams {task['beams']}. {results['machine']['processor']}, {task['threads']} threads, "
        f"{results['rounds']} rounds; {versions}."
    )
    rows = [row + [""] * (len(_HEADER) - len(row)) for row in rows]
    return "\n\n".join(filter(None, [caption, table(_HEADER, rows), "\n".join(notes)])) + "\n"


def _cells(record: Record) -> list[str]:
    if "error" in record:
        return ["did not run"]
    if record["agrees"] is False:
        return ["wrong result"]
    return [
        f"{1 / record['token_seconds']:.1f}",
        "{median:.2f}x ({low:.2f}-{high:.2f})".format(**record["speed"]),
        f"{record['reads']['median']:.2f}",
        duration(record["first_token_seconds"]),
        duration(record["first_reply_seconds"]),
        f"{record['usage']['peak_bytes'] / 2**20:,.0f}",
    ]
