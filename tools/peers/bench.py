#!/usr/bin/env python3
"""Times this library beside cuBLAS and Humming, checks every result, and writes JSON after each shape.

It needs PyTorch and the nvfp4 package; Humming (pip install humming-kernels) is optional. The status is 1 unless this
library got a time on every shape. report.py turns the JSON into tables.

The sweep runs everything at its defaults, with cuBLAS's FP8 as a further peer. The other suites search among the peers'
configurations; run nvfp4-tune on those first.
"""

import argparse
import functools
import importlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from cases import CASES, SUITES, SWEEP, Case, draw_sweep
from child import CallError, Child
from contest import FINAL_REPLAYS, SLOW_STEP_SECONDS, SWEEP_REPLAYS, Contest

CONTENDERS = ["nvfp4", "cublas", "fp8", "humming"]
COMPILING_SHARE = 0.4  # of the time limit


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="FILE", help="the JSON file to write")
    add("--suite", action="append", choices=[*SUITES, SWEEP], help="may be repeated (default: all but sweep)")
    add("--seed", action="append", type=int, metavar="N", help="of the sweep; may be repeated (default: 1)")
    add("--bench", default="nvfp4-bench", metavar="PROGRAM", help="draws the sweep (default: nvfp4-bench)")
    add("--compile-only", action="store_true", help="only fill --cubins, so that a later run of the sweep is short")
    add("--only", action="append", metavar="TEXT", help="only problems that contain this; may be repeated")
    add("--skip", action="append", choices=CONTENDERS, default=[], help="leave a contender out")
    add("--seconds", type=float, default=900, help="overall time limit (default: 900)")
    add("--hang-seconds", type=float, default=5, help="time limit for one trial (default: 5)")
    add("--configs", type=int, default=12, help="configurations of Humming to try on a shape (default: 12)")
    add("--cubins", type=Path, metavar="DIR", help="keep Humming's and the sweep's kernels here; the folder may move")
    arguments = parser.parse_args()
    for name in ("seconds", "hang_seconds", "configs"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name.replace('_', '-')} is {getattr(arguments, name)}; it must be above 0")
    suites = set(arguments.suite or SUITES)
    if SWEEP in suites and len(suites) > 1:
        parser.error("the sweep must not see the records that other suites use; give it a run of its own")
    if SWEEP not in suites and arguments.seed:
        parser.error("--seed needs --suite sweep")
    if arguments.compile_only and not arguments.cubins:
        parser.error("--compile-only needs --cubins DIR")
    cases = [case for case in CASES if case.suite in suites]
    arguments.sweeps = SWEEP in suites
    if arguments.sweeps:
        try:
            cases = [
                case for seed in dict.fromkeys(arguments.seed or [1]) for case in draw_sweep(arguments.bench, seed)
            ]
        except (OSError, subprocess.CalledProcessError) as error:
            parser.error(f"cannot draw the sweep with --bench {arguments.bench}: {error}")
    else:
        arguments.skip.append("fp8")
    arguments.cases = [case for case in cases if any(text in case.problem for text in arguments.only or [""])]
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


def defaults(case: Case, names: list[str], humming: dict[Case, Any]) -> dict[str, Any]:
    """The one configuration of each contender that can run a case of the sweep."""
    from with_cublas import configs as cublas_configs

    configs: dict[str, Any] = {"nvfp4": None}
    for config in cublas_configs(case, bool(humming))[-1:]:
        configs |= {"cublas": config, "fp8": config}
    if humming:
        configs["humming"] = [options[0][0] for options in humming[case]]
    return {name: config for name, config in configs.items() if name in names}


def compile_sweep(child: Child, cases: list[Case], names: list[str], humming: dict[Case, Any]) -> None:
    """Beyond Humming's products, which are compiled by now, all that a layer needs comes with its first call."""
    layers = {replace(case, tokens=(), seed=None): case for case in reversed(cases)}
    for case in reversed(layers.values()):
        for choice in defaults(case, names, humming).items():
            try:
                child.call(SLOW_STEP_SECONDS, "prepare", case, [choice])
            except CallError as error:
                print(f"{case.problem}: {choice[0]}: {error}", file=sys.stderr)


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

    names = list(results["versions"])
    if arguments.compile_only:
        compile_sweep(child, [case for case in cases if case.swept], names, humming)
        return
    contest = Contest(child, arguments.hang_seconds)
    for done, case in enumerate(cases):
        now = time.monotonic()
        left = started + arguments.seconds - now
        if left <= 0:
            break
        if case.swept:
            result = contest.run_defaults(case, defaults(case, names, humming))
        else:
            configs = {"nvfp4": [None], "cublas": cublas_configs(case, bool(humming)), "humming": humming.get(case)}
            # Shapes differ in cost, so each may search for up to twice its share of the time.
            search_until = now + min(2 * left / (len(cases) - done), left / 2)
            result = contest.run(case, {name: configs[name] for name in names}, search_until)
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
    replays = SWEEP_REPLAYS if arguments.sweeps else FINAL_REPLAYS
    results: dict[str, Any] = {"format": 1, "replays": replays, "versions": {}, "missing": missing, "results": []}
    results["not_run"] = [case.heading for case in arguments.cases]
    present = [name for name in CONTENDERS if name not in arguments.skip and name not in missing]
    scratch = tempfile.TemporaryDirectory()
    make_session = functools.partial(Session, arguments.cubins or Path(scratch.name), present, arguments.sweeps)
    child = Child(make_session, started + arguments.seconds)
    try:
        run(child, arguments, results, started)
        write(arguments.output, results)
    except (CallError, OSError) as error:
        sys.exit(f"cannot go on: {error}")
    except KeyboardInterrupt:
        return 130
    finally:
        child.stop()
        scratch.cleanup()
    if arguments.compile_only:
        return 0
    if results["not_run"]:
        print(f"{len(results['not_run'])} shapes were not run; raise --seconds", file=sys.stderr)
    timed = all("nvfp4" in result["best"] or "nvfp4" in arguments.skip for result in results["results"])
    return 0 if timed and not results["not_run"] else 1


if __name__ == "__main__":
    sys.exit(main())
