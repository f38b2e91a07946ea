"""The sweep's table of layers, and its report."""

import re
import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools" / "peers"))

import sweep_chart  # noqa: E402
import sweep_report  # noqa: E402
from cases import parse, swept_case  # noqa: E402

DENSE = "gemm:m={},n=5120,k=3072,input=bf16"
MOE = "moe:tokens={},hidden=4096,inter=768,experts=128,topk=8"


def sizes_of(problem):
    """Every way in which a layer of the sweep could be this problem's."""
    op, fields = parse(problem)
    if op == "moe":
        return [(fields["hidden"], fields["inter"])]
    n = fields["m" if op == "gemv" else "n"]
    return [(n, fields["k"])] + ([(str(2 * int(n)), fields["k"])] if op == "dual" else [])


class LayersTest(unittest.TestCase):
    def test_no_layer_was_tuned_or_fitted(self):
        source = (ROOT / "tools/cli/sweep.c").read_text()
        swept = set(re.findall(r'"(?:n|hidden)=(\d+),(?:k|inter)=(\d+)', source))
        files = [path for pattern in ("*.shapes", "*.txt") for path in (ROOT / "cache").glob(pattern)]
        problems = re.findall(r"^(?:gemv|gemm|dual|grouped|moe):\S+", "\n".join(map(Path.read_text, files)), re.M)
        seen = {sizes for problem in problems for sizes in sizes_of(problem)}
        self.assertGreater(len(swept), 50)
        self.assertIn(("4096", "4096"), seen)
        self.assertEqual(swept & seen, set())

    def test_a_case_keeps_its_problem(self):
        for problem in (DENSE.format(129), MOE.format(5), "dual:m=2,n=64,k=32,input=bf16"):
            self.assertEqual(swept_case(problem, 1).problem, problem)


def run_of(*results, seed=1):
    listed = [({"suite": "sweep", "problem": problem, "seed": seed}, times) for problem, times in results]
    return {
        "gpu": "A & B",
        "torch": "2",
        "versions": {"nvfp4": "0"},
        "not_run": [heading for heading, times in listed if not times],
        "results": [
            heading | {"best": {name: {"us": us} for name, us in times.items()}} for heading, times in listed if times
        ],
    }


RESULTS = [
    (DENSE.format(1), {"nvfp4": 5, "humming": 20, "cublas": 50, "fp8": 25}),
    (DENSE.format(129), {"nvfp4": 30, "humming": 15, "cublas": 15, "fp8": 12}),
    (DENSE.format(200), {"nvfp4": 25, "humming": 20, "cublas": 30, "fp8": 15}),
    (DENSE.format(256), {"nvfp4": 20, "humming": 200, "cublas": 19.39, "fp8": 16}),
    (MOE.format(1), {"nvfp4": 40, "humming": 44}),
]


class ReportTest(unittest.TestCase):
    def markdown(self, *runs, tuned=()):
        return sweep_report.markdown(sweep_report.read_points(list(runs), []), runs[-1], list(tuned))

    def test_each_target_is_judged_on_its_own_cases(self):
        text = self.markdown(run_of(*RESULTS))
        self.assertIn("| Dense and gated: speed-up over Humming | at least 1.30 | 2.00, met |", text)
        self.assertIn("| MoE: speed-up over Humming | at least 1.20 | 1.10, **missed** |", text)
        self.assertIn("| The worst case against Humming | at least 0.97 | 0.50, **missed** |", text)
        self.assertRegex(text, r"over cuBLAS \| at least 0.97 \| 0.9(69|70), \*\*missed")
        self.assertIn("with more tokens | at most 1.05 | 1.50, **missed** |", text)

    def test_losses_are_listed_as_spans(self):
        text = self.markdown(run_of(*RESULTS))
        self.assertIn("Humming wins 2 of 5, cuBLAS wins 2 of 4, cuBLAS FP8 wins 3 of 4 cases", text)
        self.assertIn("| Dense 5120 x 3072 | 129 to 200 (0.50) | 129 (0.50), 256 (0.97) | 129 to 256 (0.40) |", text)

    def test_seeds_are_judged_apart_and_only_when_whole(self):
        text = self.markdown(run_of(*RESULTS), run_of(RESULTS[0], (DENSE.format(2), {}), seed=2))
        self.assertIn("at least 1.30 | 2.00, met | 4.00, on only 1 of 2 |", text)
        self.assertIn("at least 1.20 | 1.10, **missed** | not measured |", text)

    def test_untuned_over_tuned_takes_every_bucket(self):
        choices = [{"us": 10, "untuned_us": 10}, {"us": 10, "untuned_us": 12}]
        tuned = [choices[1] | {"choices": choices}, {"us": 5, "untuned_us": 5}, {"us": 7, "untuned_us": 7}]
        text = self.markdown(run_of(*RESULTS), tuned=tuned)
        self.assertIn("| Untuned over tuned | at most 1.05 | 1.047, met |", text)
        self.assertIn("| The same, at worst | at most 1.15 | 1.20, **missed** |", text)

    def test_the_chart_is_logarithmic_and_shows_the_floor(self):
        floors = [{"problem": DENSE.format(1), "floor_us": 1.25}]
        svg = ElementTree.fromstring(sweep_chart.svg(sweep_report.read_points([run_of(*RESULTS)], floors), "A & B"))

        def first_height(name):
            _legend, dense, *_ = svg.findall(f"{{*}}polyline[@class='{name}']")
            return float(dense.get("points").split()[0].split(",")[1])

        floor, ours, humming = map(first_height, ("floor", "nvfp4", "humming"))
        self.assertGreater(floor, ours)
        self.assertAlmostEqual(floor - ours, ours - humming, delta=0.2)
