"""The parts of tools/peers that need no GPU and no PyTorch."""

import json
import os
import sys
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

PEERS = Path(__file__).resolve().parents[2] / "tools" / "peers"
sys.path.insert(0, str(PEERS))

import report  # noqa: E402
from cases import CASES, shape_of  # noqa: E402
from child import CallError, Child  # noqa: E402
from contest import FINAL_REPLAYS, Contest  # noqa: E402

MARLIN = json.loads((PEERS / "marlin.json").read_text())


class ScriptedSession:
    """A configuration is a time, a list of times to add up, or the name of a fault."""

    spoilt = False

    def pid(self):
        return os.getpid()

    def check_health(self):
        if self.spoilt:
            raise RuntimeError("spoilt")

    def prepare(self, case, choices):
        self.check_health()

    def stage_time(self, stage, replays):
        if stage == "hang":
            time.sleep(60)
        if stage == "crash":
            os._exit(1)
        self.spoilt = stage == "fault"
        if stage in ("fault", "wrong") or (stage == "flaky" and replays == FINAL_REPLAYS):
            raise ArithmeticError(stage)
        return 1 if stage == "flaky" else stage

    def measure(self, choices, replays):
        stages = [config if isinstance(config, list) else [config] for _, config in choices]
        return [{"us": sum(self.stage_time(s, replays) for s in own), "together": len(choices)} for own in stages]


class ContestTest(unittest.TestCase):
    def setUp(self):
        self.child = Child(ScriptedSession, time.monotonic() + 600)
        self.addCleanup(self.child.stop)

    def run_case(self, *stages, search_until=float("inf")):
        humming = [[(kernel, None) for kernel in options] for options in stages]
        return Contest(self.child, 2).run(CASES[0], {"nvfp4": [5], "humming": humming}, search_until)

    def test_each_fault_costs_one_entry(self):
        result = self.run_case(["hang", 9, "crash", "wrong", "fault", 7, 8])
        self.assertEqual(result["best"]["humming"], {"config": [7], "us": 7, "together": 3})
        self.assertEqual(result["best"]["nvfp4"], {"config": 5, "us": 5, "together": 3})
        failures = [trial["failure"] for trial in result["trials"] if "failure" in trial]
        expected = ["no answer in 2 s", "the process died", "ArithmeticError: wrong", "ArithmeticError: fault"]
        self.assertEqual(failures, expected)

    def test_a_wrong_result_keeps_the_process(self):
        pid = self.child.call(60, "pid")
        self.run_case(["wrong", 1])
        self.assertEqual(self.child.call(60, "pid"), pid)

    def test_a_finalist_that_fails_is_left_out_of_a_new_final(self):
        self.assertEqual(self.run_case([9, "flaky"])["best"]["humming"], {"config": [9], "us": 9, "together": 2})

    def test_each_stage_gets_its_own_best(self):
        self.assertEqual(self.run_case([30, 10, 20], [3, 4, 2])["best"]["humming"]["config"], [10, 2])

    def test_a_search_that_is_out_of_time_says_so(self):
        result = self.run_case([9, 1], search_until=0)
        self.assertEqual(result["best"]["humming"]["us"], 9)
        self.assertEqual(result["trials"][-1]["failure"], "no time was left to try it")

    def test_defaults_are_timed_together_but_for_one_that_fails(self):
        result = Contest(self.child, 2).run_defaults(CASES[0], {"nvfp4": 5, "fp8": "crash", "humming": [3, 4]})
        self.assertEqual({name: best["us"] for name, best in result["best"].items()}, {"nvfp4": 5, "humming": 7})
        self.assertEqual(result["best"]["nvfp4"]["together"], 2)
        self.assertEqual(result["trials"], [{"contender": "fp8", "config": "crash", "failure": "the process died"}])

    def test_nothing_starts_past_the_deadline(self):
        with self.assertRaisesRegex(CallError, "time limit"):
            Child(ScriptedSession, time.monotonic()).call(60, "pid")


def run_of(*results, gpu=MARLIN["gpu"], not_run=()):
    return {
        "gpu": gpu,
        "torch": "2",
        "versions": {"nvfp4": "0", "cublas": "1", "humming": "2"},
        "not_run": list(not_run),
        "results": [
            {"suite": "gemm", "problem": problem, "best": {name: {"us": us} for name, us in times.items()}}
            for problem, times in results
        ],
    }


WIN = ("gemm:m=128,n=7168,k=2048", {"nvfp4": 2.9, "cublas": 30, "humming": 25})
LOSS = ("gemm:m=128,n=4096,k=7168", {"nvfp4": 40, "cublas": 50, "humming": 20})


class ReportTest(unittest.TestCase):
    def markdown(self, *runs, floors=()):
        return report.markdown(report.read_rows(list(runs), list(floors), MARLIN), runs[-1], MARLIN)

    def test_ratios_are_to_the_best_peer_and_losses_are_listed(self):
        floors = [{"problem": "gemm:n=7168,m=128,k=2048,l=1,input=fp16", "floor_us": 1.45}]
        text = self.markdown(run_of(WIN, LOSS), floors=floors)
        self.assertIn("| m=128, n=7168, k=2048 | **2.9** | 30.0 | 25.0 | 23.2 | 1.4 | 8.00 | 2.00 |", text)
        self.assertIn("| `gemm` | 1.15 x faster than the best peer | met | 2.00 |", text)
        self.assertIn("| `gemm` | m=128, n=4096, k=7168 | Humming | 2.000 |", text)
        self.assertIn("**missed** | 0.50 |", self.markdown(run_of(LOSS)))

    def test_a_near_miss_is_not_rounded_to_its_target(self):
        near = (WIN[0], {"nvfp4": 10, "cublas": 11.47, "humming": 25})
        self.assertIn("1.15 x faster than the best peer | **missed** | 1.147 |", self.markdown(run_of(near)))

    def test_a_target_is_not_met_on_part_of_a_suite(self):
        text = self.markdown(run_of(WIN, not_run=[{"suite": "gemm", "problem": LOSS[0]}]))
        self.assertIn("only 1 of 2 shapes fully measured", text)
        text = self.markdown(run_of(WIN, (LOSS[0], {"nvfp4": 1, "cublas": 50})))
        self.assertIn("only 1 of 2 shapes fully measured", text)

    def test_a_later_run_replaces_whole_rows(self):
        rows = report.read_rows([run_of(LOSS), run_of((LOSS[0], {"nvfp4": 10}))], [], MARLIN)
        self.assertEqual([row.us for row in rows], [{"nvfp4": 10, "marlin": 37.1, "best peer": 37.1}])

    def test_marlin_counts_only_on_its_own_card(self):
        self.assertNotIn("23.2", self.markdown(run_of(WIN, gpu="NVIDIA H200")))

    def test_marlin_has_every_shape_but_moe(self):
        self.assertEqual(set(map(shape_of, MARLIN["us"])), {shape_of(c.problem) for c in CASES if c.op != "moe"})

    def test_wins_and_losses_grow_apart_from_one_axis(self):
        svg = ElementTree.fromstring(report.draw(report.read_rows([run_of(WIN, LOSS)], [], MARLIN), "A & B"))
        bars = [rect for rect in svg.findall("{*}rect") if rect.get("x")]
        (win_x, win_width), (loss_x, loss_width) = ((float(bar.get("x")), float(bar.get("width"))) for bar in bars)
        self.assertAlmostEqual(loss_x + loss_width, win_x, delta=0.2)
        self.assertAlmostEqual(win_width / loss_width, 3, delta=0.01)
