"""Fills the marked parts of docs/performance.md and the README, and docs/charts/, from results/."""

import argparse
import collections
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path("docs/performance.md")
README = Path("README.md")
CHARTS = Path("docs/charts")
START = "<!-- generated from "
END = "<!-- end of generated -->"
PART = re.compile(rf"^{START}(?P<records>[^\n]+?) -->\n.*?^{END}$", re.DOTALL | re.MULTILINE)
# A line of the README's table names a record, and by a pattern the op, dtype and options of its cases.
HEADLINE = re.compile(r"^(?P<work>\|[^|\n]*<!-- (?P<record>results/\S+) (?P<cases>[^\n]+?) --> )\|.*$", re.MULTILINE)


def name_of(record: str) -> str:
    return Path(record).with_suffix("").as_posix().removeprefix("results/")


def with_every_record(page: str, root: Path) -> str:
    """Appends a part for each record that none names, so that no result goes unpublished."""
    parts = list(PART.finditer(page))
    if not len(parts) == page.count(START) == page.count(END):
        sys.exit(f"{PAGE}: each '{START}FILE -->' needs its own '{END}', and each a line to itself")
    named = {record for part in parts for record in part["records"].split()}
    for record in sorted(path.relative_to(root).as_posix() for path in root.glob("results/**/*.json")):
        if record not in named:
            page = (page or "# Performance\n") + f"\n## {name_of(record)}\n\n{START}{record} -->\n{END}\n"
    return page


def generated_part(records: list[str], ridgeline: Path, root: Path, charts: dict[Path, str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, name_of(records[0]).replace("/", "-") + ".md")
        if subprocess.run([ridgeline, "report", "--brief", "--out", out, *records], cwd=root).returncode != 0:
            sys.exit(f"{PAGE}: cannot report on {' '.join(records)}")
        text = out.read_text(encoding="utf-8")
        for chart in Path(folder).glob("*.svg"):
            charts[CHARTS / chart.name] = chart.read_text(encoding="utf-8")
            text = text.replace(f"]({chart.name})", f"]({CHARTS.name}/{chart.name})")
    # The page has its own headings.
    headings = re.compile(r"^## (.*)\n\n", re.MULTILINE)
    text = headings.sub(r"#### \1\n\n" if len(headings.findall(text)) > 1 else "", text)
    return f"{START}{' '.join(records)} -->\n\n{text}\n{END}"


def headline(line: re.Match[str], ridgeline: Path, root: Path) -> str:
    command = [ridgeline, "report", "--format", "json", line["record"]]
    (run,) = json.loads(subprocess.run(command, cwd=root, stdout=subprocess.PIPE, check=True).stdout)["sections"]
    rows = [
        row
        for row in run["rows"]
        if "speed_up" in row
        and re.fullmatch(line["cases"], " ".join(row[key] for key in ("op", "dtype", "options") if key in row))
    ]
    if not rows:
        sys.exit(f"{README}: no speed-up in {line['record']} fits '{line['cases']}'")
    ratios = [row["speed_up"] for row in rows]
    peers = collections.Counter(row["baseline"] for row in rows)
    cells = (
        run["device"].split()[1] + (", throttled" if run.get("throttled") else ""),
        f"{run['timing']}, {run['cache']}",
        ", ".join(f"`{peer}`" for peer, _ in peers.most_common()),
        f"{statistics.geometric_mean(ratios):.2f}",
        f"{min(ratios):.2f}",
    )
    return f"{line['work']}| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ridgeline", type=Path, help="the built command")
    parser.add_argument("root", type=Path, help="the checkout")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if anything would change")
    arguments = parser.parse_args()
    root: Path = arguments.root

    paths = [*root.glob(PAGE.as_posix()), *root.glob(README.name), *root.glob(f"{CHARTS}/*.svg")]
    present = {path.relative_to(root): path.read_text(encoding="utf-8") for path in paths}
    wanted: dict[Path, str] = {}
    ridgeline = arguments.ridgeline.resolve()
    if README in present:
        wanted[README] = HEADLINE.sub(lambda line: headline(line, ridgeline, root), present[README])
    if page := with_every_record(present.get(PAGE, ""), root):
        wanted[PAGE] = PART.sub(lambda part: generated_part(part["records"].split(), ridgeline, root, wanted), page)

    stale = sorted(path for path in present.keys() | wanted.keys() if present.get(path) != wanted.get(path))
    if arguments.check and stale:
        sys.exit(f"These differ from results/, so run scripts/update-docs: {', '.join(map(str, stale))}")
    for path in stale:
        if path in wanted:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(wanted[path], encoding="utf-8")
        else:
            (root / path).unlink()
        print("wrote" if path in wanted else "removed", path)


if __name__ == "__main__":
    main()
