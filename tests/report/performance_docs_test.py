"""Usage: performance_docs_test.py RIDGELINE CHECKOUT. Runs scripts/performance_docs.py on a checkout of its own."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import records

START = "<!-- generated: summary results/h100/sweep.json -->\n"
END = "<!-- end of generated -->\n"


class PerformanceDocsTest(unittest.TestCase):
    def setUp(self):
        temporary = tempfile.TemporaryDirectory()
        self.addCleanup(temporary.cleanup)
        self.root = Path(temporary.name)
        (self.root / "results/h100").mkdir(parents=True)
        (self.root / "docs").mkdir()
        rows = [records.row("ridgeline", [side] * 3, 10) for side in (256, 512)]
        rows += [records.row("cublaslt", [256] * 3, 8), records.row("cublaslt", [512] * 3, 50)]
        self.record = records.write_bench(self.root / "results/h100/sweep.json", [*rows, *records.sweep(dtype="bf16")])
        self.readme = self.root / "README.md"
        self.readme.write_text("![](docs/charts/h100-sweep-rates.svg)\n")
        self.page = self.root / "docs/performance.md"
        self.page.write_text(f"Before.\n{START}stale\n{END}After.\n")
        self.assertEqual(self.update(), "")

    def update(self, *options):
        script = Path(checkout, "scripts/performance_docs.py")
        done = subprocess.run([sys.executable, script, ridgeline, self.root, *options], capture_output=True, text=True)
        self.assertEqual(done.returncode != 0, done.stderr != "")
        return done.stderr

    def test_fills_the_marked_part_and_keeps_the_prose(self):
        text = self.page.read_text()
        self.assertTrue(text.startswith(f"Before.\n{START}\nCard, timing and cache: H100 with graph, warm."))
        self.assertIn("| matmul fp16 b_order=row | 2 | `cublaslt` | 2.00 | 0.80 | 27 TFLOP/s |", text)
        self.assertTrue(text.endswith(f"{END}After.\n"))
        self.assertNotIn("stale", text)
        self.assertEqual(self.update("--check"), "")

    def test_a_small_rate_is_not_rounded_to_zero(self):
        records.write_bench(self.record, [records.row("ridgeline", [100] * 3, 8)])
        self.readme.write_text("")
        self.assertEqual(self.update(), "")
        self.assertIn("| 0.25 TFLOP/s |", self.page.read_text())

    def test_check_names_what_a_new_result_changes_and_writes_nothing(self):
        before = self.page.read_text()
        records.write_bench(self.record, records.sweep(range(128, 1025, 128)))
        self.assertIn("docs/charts/h100-sweep-rates.svg, docs/performance.md", self.update("--check"))
        self.assertEqual(self.page.read_text(), before)

    def test_lists_the_losses_and_every_record_and_removes_an_unused_chart(self):
        self.page.write_text(f"{START.replace('summary', 'losses')}{END}<!-- generated: records -->\n{END}")
        records.write_probe(self.root / "results/h100/probe.json", "pod")
        unused = self.root / "docs/charts/unused.svg"
        unused.write_text("")
        self.assertEqual(self.update(), "")
        self.assertIn("| matmul fp16 b_order=row | `cublaslt` | 256x256x256: 0.80 |", self.page.read_text())
        self.assertIn("[probe](../results/h100/probe.json)", self.page.read_text())
        self.assertFalse(unused.exists())

    def test_lists_each_cases_time(self):
        self.page.write_text(START.replace("summary", "times") + END)
        self.assertEqual(self.update(), "")
        self.assertIn("| matmul fp16 b_order=row | 512x512x512 | 0.01 | `cublaslt` | 5.00 |", self.page.read_text())

    def test_fills_the_readmes_table(self):
        readme, work = self.readme, "| Matmul <!-- results/h100/sweep.json matmul fp16.* --> |"
        readme.write_text(f"Before.\n{work} stale |\n")
        self.assertIn("README.md", self.update("--check"))
        self.assertEqual(self.update(), "")
        self.assertEqual(readme.read_text(), f"Before.\n{work} H100 | graph, warm | `cublaslt` | 2.00 | 0.80 |\n")
        readme.write_text(work.replace("fp16", "int8"))
        self.assertIn("no speed-up", self.update())

    def test_an_unclosed_part_cannot_swallow_prose(self):
        self.page.write_text(f"{START}Prose.\n{START}{END}")
        self.assertIn("needs its own", self.update())
        self.assertIn("Prose.", self.page.read_text())


if __name__ == "__main__":
    _, ridgeline, checkout = sys.argv
    unittest.main(argv=sys.argv[:1])
