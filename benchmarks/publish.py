"""Writes saved results into a Markdown page, and draws their chart beside it. Nothing is measured."""

import argparse
import re
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.arguments import names_among
from benchmarks.chart import save_chart
from benchmarks.results import load, merged, with_sides
from benchmarks.sides import SIDES

_START, _END = "<!-- results -->", "<!-- end of results -->"
_OPENING = re.compile(r"<!-- results(?:: *(?P<names>[^>]*?))? -->")
_BLOCK = re.compile(f"(?P<opening>{_OPENING.pattern}).*?{_END}", re.DOTALL)


def filled(page: str, sections: dict[str, str]) -> str:
    """The page with each block rewritten. A page that has none gets one below its title."""
    if not _OPENING.search(page):
        title = re.match(r"(# .*\n+)?", page)
        assert title
        page = f"{title[0]}{_START}{_END}\n\n{page[title.end() :]}".rstrip() + "\n"
    if len(_OPENING.findall(page)) != len(_BLOCK.findall(page)):
        raise ValueError(f"A block of results is not closed. End each with {_END}.")

    def fill(block: re.Match[str]) -> str:
        names = block["names"].replace(",", " ").split() if block["names"] else list(sections)
        for name in names:
            if name not in sections:
                raise ValueError(f"{block['opening']}: {name!r} is not one of {', '.join(sections)}.")
        return "\n\n".join(filter(None, [block["opening"], *(sections[name] for name in names), _END]))

    return _BLOCK.sub(fill, page)


def publish(files: list[Path], page: Path, sides: list[str], charted: list[str]) -> None:
    results = with_sides(merged([load(file) for file in files]), sides)
    chart = page.with_suffix(".svg")
    image = f"![Speed over eager cpu, for each workload]({chart.name})"
    text = filled(page.read_text() if page.exists() else "", {"chart": image, **report.sections(results)})
    page.write_text(text)
    if f"({chart.name})" in text:
        save_chart(with_sides(results, charted), chart)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    add, names = parser.add_argument, names_among(SIDES)
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="results.json",
        help="of a side measured twice, the later counts",
    )
    add("--page", type=Path, default=Path("docs/speed.md"), metavar="FILE", help="(%(default)s)")
    add("--sides", type=names, default=list(SIDES), metavar="A,B", help="in the tables (all)")
    add("--chart", type=names, default="ort,inductor", metavar="A,B", help="sides in the chart (%(default)s)")
    args = parser.parse_args()
    try:
        publish(args.files, args.page, args.sides, args.chart)
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
