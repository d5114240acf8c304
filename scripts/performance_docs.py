"""Fills the marked parts of docs/performance.md and the README, and docs/charts/, from results/."""

import argparse
import collections
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

PAGE = Path("docs/performance.md")
README = Path("README.md")
CHARTS = Path("docs/charts")
START = "<!-- generated: "
END = "<!-- end of generated -->"
PART = re.compile(rf"^{START}(?P<kind>summary|times|losses|records) ?(?P<records>[^\n]*?) -->\n.*?^{END}$", re.S | re.M)
# A line of the README's table names a record, and by a pattern the op, dtype and options of its cases.
HEADLINE = re.compile(r"^(?P<work>\|[^|\n]*<!-- (?P<record>results/\S+) (?P<cases>[^\n]+?) --> )\|.*$", re.MULTILINE)
CHART_LINK = re.compile(rf"\]\((?:docs/)?{CHARTS.name}/([^)]+)\)")
LISTED_LOSS = 0.95  # two runs can differ by 3%

Row = dict[str, Any]


def label_of(row: Row) -> str:
    return " ".join(row[key] for key in ("op", "dtype", "options") if row.get(key))


def table(header: str, lines: Iterable[Sequence[object]]) -> str:
    """A column whose name ends in a colon is aligned to the right."""
    names = header.split(", ")
    rule = "|" + "|".join("--:" if name.endswith(":") else "---" for name in names) + "|"
    body = [f"| {' | '.join(map(str, line))} |" for line in ([name.rstrip(":") for name in names], *lines)]
    return "\n".join([body[0], rule, *body[1:]])


def rate_of(row: Row) -> str:
    return f"{row['rate']:{'.0f' if row['rate'] >= 10 else '.2g'}} {row['unit']}"


def peers_of(rows: Sequence[Row]) -> str:
    """Each that was the fastest in some case, the most frequent first."""
    return ", ".join(f"`{peer}`" for peer, _ in collections.Counter(row["baseline"] for row in rows).most_common())


def mean_and_worst(rows: Sequence[Row]) -> tuple[str, str]:
    ratios = [row["speed_up"] for row in rows]
    return f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"


class Results:
    """The records, as `ridgeline report` reads them."""

    def __init__(self, ridgeline: Path, root: Path) -> None:
        self._ridgeline, self._root = ridgeline, root
        self.names = sorted(path.relative_to(root).as_posix() for path in root.glob("results/**/*.json"))
        self._runs = {name: json.loads(self._report("--format", "json", name))["sections"][0] for name in self.names}

    def _report(self, *arguments: str | Path) -> bytes:
        done = subprocess.run([self._ridgeline, "report", *arguments], cwd=self._root, stdout=subprocess.PIPE)
        if done.returncode != 0:
            sys.exit(f"cannot report on {arguments[-1]}")
        return done.stdout

    def _run(self, name: str) -> Row:
        run: Row = self._runs.get(name) or sys.exit(f"the docs name {name}, which does not exist")
        return run

    def _conditions(self, name: str) -> tuple[str, str]:
        run = self._run(name)
        card = run["device"].split()[:2][-1] + (", THROTTLED" if run.get("throttled") else "")
        return card, ", ".join(run[key] for key in ("timing", "cache") if key in run)

    def _ours(self, name: str) -> list[Row]:
        return [row for row in self._run(name)["rows"] if row.get("variant") == "ridgeline" and "median_us" in row]

    def summary(self, names: Sequence[str]) -> str:
        lines = []
        for name in names:
            groups = collections.defaultdict(list)
            for row in self._ours(name):
                groups[row["suite"], label_of(row), "speed_up" in row].append(row)
            for (suite, label, has_peer), rows in groups.items():
                best = max(rows, key=lambda row: row["rate"])
                ratios = (peers_of(rows), *mean_and_worst(rows)) if has_peer else ("", "", "")
                lines.append((f"[{suite}](../{name})", label, len(rows), *ratios, rate_of(best)))
        conditions = dict.fromkeys("{} with {}".format(*self._conditions(name)) for name in names)
        header = "Suite, Work, Cases:, Fastest peer, Mean:, Worst:, Best rate:"
        return f"Card, timing and cache: {'; '.join(conditions)}.\n\n{table(header, lines)}"

    def times(self, names: Sequence[str]) -> str:
        """For suites whose few cases each matter."""
        lines = []
        for name in names:
            for row in self._ours(name):
                peer = (f"`{row['baseline']}`", f"{row['speed_up']:.2f}") if "speed_up" in row else ("", "")
                case = f"[{self._conditions(name)[0]}](../{name})", label_of(row), row["shape"]
                lines.append((*case, f"{row['median_us'] / 1000:.2f}", *peer))
        return table("Card, Work, Shape, Time in ms:, Fastest peer, Speed-up:", lines)

    def losses(self, names: Sequence[str]) -> str:
        """A copy is a floor, which nothing is expected to beat."""
        lines = []
        for name in names:
            groups = collections.defaultdict(list)
            for row in sorted(self._ours(name), key=lambda row: row.get("speed_up", 1)):
                if row.get("speed_up", 1) < LISTED_LOSS and row["baseline"] != "copy":
                    groups[row["suite"], label_of(row), row["baseline"]].append(
                        f"{row['shape']}: {row['speed_up']:.2f}"
                    )
            lines += [(suite, label, f"`{peer}`", ", ".join(lost)) for (suite, label, peer), lost in groups.items()]
        return table("Suite, Work, Lost to, Shapes and speed-ups", lines)

    def records(self, names: Sequence[str]) -> str:
        """Every one, so that no result goes unpublished."""
        folders = collections.defaultdict(list)
        for name in self.names:
            folders[Path(name).parent.name].append(f"[{Path(name).stem}](../{name})")
        return table("Folder, Records", ((f"`{folder}`", ", ".join(links)) for folder, links in folders.items()))

    def part(self, part: re.Match[str]) -> str:
        text = getattr(self, part["kind"])(part["records"].split())
        return f"{part[0].splitlines()[0]}\n\n{text}\n\n{END}"

    def headline(self, line: re.Match[str]) -> str:
        rows = [row for row in self._ours(line["record"]) if "speed_up" in row]
        rows = [row for row in rows if re.fullmatch(line["cases"], label_of(row))]
        if not rows:
            sys.exit(f"{README}: no speed-up in {line['record']} fits '{line['cases']}'")
        cells = *self._conditions(line["record"]), peers_of(rows), *mean_and_worst(rows)
        return f"{line['work']}| {' | '.join(cells)} |"

    def chart(self, file: str) -> str:
        """Its name is its record's and its kind, as in h200-linear-speed-ups.svg."""
        for name in self.names:
            stem = "-".join(Path(name).with_suffix("").parts[1:])
            if file.startswith(stem):
                with tempfile.TemporaryDirectory() as folder:
                    self._report("--brief", "--out", Path(folder, f"{stem}.md"), name)
                    if Path(folder, file).exists():
                        return Path(folder, file).read_text(encoding="utf-8")
        sys.exit(f"no record has the chart {file}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ridgeline", type=Path, help="the built command")
    parser.add_argument("root", type=Path, help="the checkout")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if anything would change")
    arguments = parser.parse_args()
    root: Path = arguments.root
    results = Results(arguments.ridgeline.resolve(), root)

    paths = [root / PAGE, root / README, *root.glob(f"{CHARTS}/*.svg")]
    present = {path.relative_to(root): path.read_text(encoding="utf-8") for path in paths}
    page = present[PAGE]
    if not len(PART.findall(page)) == page.count(START) == page.count(END):
        sys.exit(f"{PAGE}: each '{START}KIND FILE... -->' needs its own '{END}', and each a line to itself")
    wanted = {PAGE: PART.sub(results.part, page), README: HEADLINE.sub(results.headline, present[README])}
    wanted |= {CHARTS / file: results.chart(file) for file in set(CHART_LINK.findall(page + present[README]))}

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
