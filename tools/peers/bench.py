#!/usr/bin/env python3
"""Times this library beside cuBLAS and Humming, checks every result, and writes JSON after each shape.

It needs PyTorch and the nvfp4 package; Humming (pip install humming-kernels) is optional. Run nvfp4-tune on the
suites first. The status is 1 unless this library got a time on every shape. report.py turns the JSON into tables.
"""

import argparse
import functools
import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

from cases import CASES, SUITES, Case
from child import CallError, Child
from contest import FINAL_REPLAYS, SLOW_STEP_SECONDS, Contest

CONTENDERS = ["nvfp4", "cublas", "humming"]
COMPILING_SHARE = 0.4  # of the time limit


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="FILE", help="the JSON file to write")
    add("--suite", action="append", choices=SUITES, help="may be repeated (default: all)")
    add("--only", action="append", metavar="TEXT", help="only problems that contain this; may be repeated")
    add("--skip", action="append", choices=CONTENDERS, default=[], help="leave a contender out")
    add("--seconds", type=float, default=900, help="overall time limit (default: 900)")
    add("--hang-seconds", type=float, default=5, help="time limit for one trial (default: 5)")
    add("--configs", type=int, default=12, help="configurations of Humming to try on a shape (default: 12)")
    add("--cubins", type=Path, metavar="DIR", help="keep Humming's kernels here; the folder may move between machines")
    arguments = parser.parse_args()
    for name in ("seconds", "hang_seconds", "configs"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name.replace('_', '-')} is {getattr(arguments, name)}; it must be above 0")
    arguments.cases = [
        case
        for case in CASES
        if case.suite in (arguments.suite or SUITES) and any(text in case.problem for text in arguments.only or [""])
    ]
    if not arguments.cases:
        parser.error(f"no problem of the chosen suites contains {' or '.join(arguments.only)}")
    return arguments


def import_contenders(names: list[str]) -> dict[str, str]:
    """Imports everything once, for the children to inherit. Returns why each missing contender is missing."""
    missing = {}
    # Some imports ask whether CUDA is there, which starts it, and a process that has started CUDA cannot fork.
    with mock.patch("torch.cuda.is_available", return_value=False):
        for name in names:
            try:
                importlib.import_module(f"with_{name}")
            except Exception as error:  # a broken peer must not stop the others
                missing[name] = f"{type(error).__name__}: {error}"
    return missing


def start(child: Child) -> dict[str, Any]:
    try:
        return dict(child.call(SLOW_STEP_SECONDS, "describe"))
    except CallError as error:
        print(f"a forked process cannot use the GPU ({error}); trying a fresh one", file=sys.stderr)
        child.stop()
        child.start_method = "spawn"
        return dict(child.call(2 * SLOW_STEP_SECONDS, "describe"))


def write(path: Path, results: dict[str, Any]) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results) + "\n")
    partial.replace(path)


def show(result: dict[str, Any], seconds: float) -> None:
    times = "  ".join(f"{name} {best['us']:.1f}" for name, best in sorted(result["best"].items()))
    failures = [trial for trial in result["trials"] if "failure" in trial]
    print(f"{seconds:5.1f} s  {result['problem']}  {times}  {result.get('failure', '')}", flush=True)
    for name in dict.fromkeys(trial["contender"] for trial in failures):
        own = [trial["failure"] for trial in failures if trial["contender"] == name]
        print(f"         {name}: {len(own)} not timed, first: {own[0][:120]}", flush=True)


def run(child: Child, arguments: argparse.Namespace, results: dict[str, Any], started: float) -> None:
    from with_cublas import configs as cublas_configs

    missing = results["missing"]
    cases: list[Case] = arguments.cases
    results |= start(child)
    humming = {}
    for name in CONTENDERS:
        try:
            if name in arguments.skip or name in missing:
                continue
            if name == "humming":
                seconds = COMPILING_SHARE * arguments.seconds
                humming = child.call(arguments.seconds, "compile_humming", cases, arguments.configs, seconds)
            results["versions"][name] = child.call(SLOW_STEP_SECONDS, "version", name)
        except CallError as error:
            missing[name] = str(error)
    for name, reason in missing.items():
        print(f"without {name}: {reason}", file=sys.stderr)
    print(f"{time.monotonic() - started:5.1f} s  ready on {results['gpu']}; times are in microseconds", flush=True)

    contest = Contest(child, arguments.hang_seconds)
    for done, case in enumerate(cases):
        now = time.monotonic()
        left = started + arguments.seconds - now
        if left <= 0:
            break
        configs = {"nvfp4": [None], "cublas": cublas_configs(case, bool(humming)), "humming": humming.get(case)}
        # Shapes differ in cost, so each may search for up to twice its share of the time.
        search_until = now + min(2 * left / (len(cases) - done), left / 2)
        result = contest.run(case, {name: configs[name] for name in results["versions"]}, search_until)
        results["results"].append(result)
        results["not_run"].pop(0)
        write(arguments.output, results)
        show(result, time.monotonic() - started)


def main() -> int:
    started = time.monotonic()
    arguments = parse_arguments()
    try:
        from session import Session
    except ImportError as error:
        sys.exit(f"bench.py needs PyTorch: {error}")
    missing = import_contenders([name for name in CONTENDERS if name not in arguments.skip])
    if "nvfp4" in missing:
        sys.exit(f"cannot import nvfp4 ({missing['nvfp4']}); run `pip install .`, or pass --skip nvfp4")
    results: dict[str, Any] = {"format": 1, "replays": FINAL_REPLAYS, "versions": {}, "missing": missing, "results": []}
    results["not_run"] = [{"suite": case.suite, "problem": case.problem} for case in arguments.cases]
    cubins = None if "humming" in missing or "humming" in arguments.skip else arguments.cubins
    child = Child(functools.partial(Session, cubins), started + arguments.seconds)
    try:
        run(child, arguments, results, started)
        write(arguments.output, results)
    except (CallError, OSError) as error:
        sys.exit(f"cannot go on: {error}")
    except KeyboardInterrupt:
        return 130
    finally:
        child.stop()
    if results["not_run"]:
        print(f"{len(results['not_run'])} shapes were not run; raise --seconds", file=sys.stderr)
    timed = all("nvfp4" in result["best"] or "nvfp4" in arguments.skip for result in results["results"])
    return 0 if timed and not results["not_run"] else 1


if __name__ == "__main__":
    sys.exit(main())
