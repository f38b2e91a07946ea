"""Runs the tests that meson declares, from a build folder or a bundle, and counts their cases."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SKIP_STATUS = 77
MOST_PROGRAMS_AT_ONCE = 4
SHOWN_LINES = 60
TAP_CASE = re.compile(r"^(not ok|ok)\b[ \d]*(?:- )?(.*?)\s*(?:\(\d+\.\d+s\))?\s*(?:# SKIP\S* *(.*))?$", re.MULTILINE)
SANITIZER_REPORT = re.compile(r"^SUMMARY: \w+Sanitizer|: runtime error: ", re.MULTILINE)
CRITERION_UNSELECTED = "test was skipped"


@dataclass
class Program:
    name: str
    suites: list[str]
    command: list[str]
    env: dict[str, str]
    workdir: str
    timeout: float | None
    parallel: bool
    prints_tap: bool

    @property
    def label(self) -> str:
        return "/".join([*self.suites[:1], self.name])

    @property
    def uses_criterion(self) -> bool:
        path = Path(self.command[0])
        return path.is_file() and b"libcriterion.so" in path.read_bytes()


@dataclass
class Outcome:
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failed)} failed, {len(self.skipped)} skipped"


def read_programs(build: Path) -> list[Program]:
    """Meson's paths are absolute, so they are moved to where the tree is now."""
    folders = json.loads((build / "meson-info/meson-info.json").read_text())["directories"]
    places = {folders["build"]: str(build), folders["source"]: str(ROOT)}
    old_place = re.compile("(?:{})(?![^/:])".format("|".join(map(re.escape, sorted(places, key=len, reverse=True)))))

    def move(text: str) -> str:
        return old_place.sub(lambda match: places[match[0]], text)

    programs = []
    for test in json.loads((build / "meson-info/intro-tests.json").read_text()):
        command = [move(word) for word in test["cmd"]]
        if not Path(command[0]).exists() and not command[0].startswith(str(build)):
            command[0] = shutil.which(Path(command[0]).name) or command[0]
        programs.append(
            Program(
                name=test["name"],
                suites=[suite.partition(":")[2] for suite in test["suite"] if ":" in suite],
                command=command,
                env={name: move(value) for name, value in test["env"].items()},
                workdir=move(test["workdir"] or folders["build"]),
                timeout=test["timeout"] if test["timeout"] and test["timeout"] > 0 else None,
                parallel=test["is_parallel"],
                prints_tap=test["protocol"] == "tap",
            )
        )
    return programs


def count_cases(tap: str, filtered: bool) -> Outcome:
    outcome = Outcome()
    for case in TAP_CASE.finditer(tap):
        verdict, name, reason = case.groups()
        if verdict == "not ok":
            outcome.failed.append(name)
        elif reason is None:
            outcome.passed += 1
        elif not (filtered and reason == CRITERION_UNSELECTED):
            outcome.skipped.append(f"{name}: {reason}")
    return outcome


class Runner:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.logs: Path = options.logs or (
            options.build / "test-logs" if os.access(options.build, os.W_OK) else scratch
        )
        self.logs.mkdir(parents=True, exist_ok=True)
        self.lock = threading.Lock()
        self.running: set[int] = set()
        self.stopped = False
        self.env = {
            # Without these, Criterion passes a test that leaks or meets undefined behaviour.
            "ASAN_OPTIONS": "abort_on_error=1",
            "UBSAN_OPTIONS": "halt_on_error=1:abort_on_error=1:print_stacktrace=1",
            **os.environ,
            "NVFP4_CACHE_DIR": str(scratch / "cache"),
            "LC_ALL": "C.UTF-8",
        }
        if options.require_gpu:
            self.env["NVFP4_REQUIRE_GPU"] = "1"

    def devices(self) -> str | None:
        probe = self.options.build / "tests/probe/devices"
        result = subprocess.run([probe], env=self.env, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stderr, end="")
            return None
        return result.stdout.strip().splitlines()[-1]

    def stop(self) -> None:
        with self.lock:
            self.stopped = True
            for group in self.running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)

    def execute(self, program: Program, arguments: list[str], log: Path) -> int | str:
        """Returns the exit status, or why there is none."""
        env = {**self.env, **program.env}
        paths = [source["LD_LIBRARY_PATH"] for source in (program.env, self.env) if source.get("LD_LIBRARY_PATH")]
        if paths:
            env["LD_LIBRARY_PATH"] = ":".join(paths)
        command = shlex.split(self.options.wrap) + program.command + arguments
        with self.lock, log.open("wb") as output:
            if self.stopped:
                return "interrupted"
            try:
                process = subprocess.Popen(
                    command,
                    cwd=program.workdir,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                return str(error)
            self.running.add(process.pid)
        timeout = program.timeout and program.timeout * self.options.timeout_factor
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return f"timed out after {timeout:.0f} s"
        finally:
            with self.lock:
                self.running.remove(process.pid)

    def run(self, program: Program, jobs: int) -> Outcome:
        stem = re.sub(r"[^\w.-]", "-", program.label)
        log, tap = self.logs / f"{stem}.log", self.scratch / f"{stem}.tap"
        arguments = [f"--tap={tap}"] if program.uses_criterion else []
        if arguments and not any(word.startswith("--jobs") for word in program.command):
            arguments.append(f"--jobs={jobs}")
        if self.options.filter:
            arguments.append(f"--filter={self.options.filter}")
        start = time.monotonic()
        status = self.execute(program, arguments, log)
        output = log.read_text(errors="replace")

        if arguments:
            outcome = count_cases(tap.read_text(errors="replace") if tap.exists() else "", bool(self.options.filter))
        elif program.prints_tap:
            outcome = count_cases(output, filtered=False)
        else:
            outcome = Outcome(passed=int(status == 0))
        if status == SKIP_STATUS:
            outcome.skipped.append(output.strip().rpartition("\n")[2] or program.name)
        elif not outcome.failed:
            if status != 0:
                outcome.failed.append(status if isinstance(status, str) else f"exit status {status}")
            elif SANITIZER_REPORT.search(output):
                outcome.failed.append("a sanitizer reported a fault")
            elif outcome == Outcome() and not self.options.filter:
                outcome.failed.append("no test ran")
        self.report(program, outcome, output, log, time.monotonic() - start)
        return outcome

    def report(self, program: Program, outcome: Outcome, output: str, log: Path, seconds: float) -> None:
        if self.stopped or outcome == Outcome():
            return
        verdict = "FAIL" if outcome.failed else "ok" if outcome.passed else "skip"
        lines = [f"{verdict:4} {program.label:28} {seconds:6.1f} s  {outcome}"]
        lines += [f"     skipped {case}" for case in outcome.skipped]
        if self.options.verbose:
            lines += output.splitlines()
        elif outcome.failed:
            lines += [f"     | {line[:400]}" for line in output.splitlines()[-SHOWN_LINES:]] + [f"     see {log}"]
        with self.lock:
            print("\n".join(lines), flush=True)

    def run_all(self, programs: list[Program]) -> dict[str, Outcome]:
        # The longest go first, so that none is left to run alone at the end.
        together = sorted((p for p in programs if p.parallel), key=lambda p: -(p.timeout or float("inf")))
        at_once = max(1, min(self.options.jobs, len(together), MOST_PROGRAMS_AT_ONCE))
        jobs = max(self.options.jobs // at_once, min(self.options.jobs, 2))
        with ThreadPoolExecutor(at_once) as pool:
            try:
                results = pool.map(lambda p: self.run(p, jobs), together)
                outcomes = dict(zip((p.label for p in together), results, strict=True))
                for program in programs:
                    if not program.parallel:
                        outcomes[program.label] = pool.submit(self.run, program, self.options.jobs).result()
            finally:
                self.stop()
        return outcomes


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="check", description="Runs libnvfp4's tests.", allow_abbrev=False)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a suite or a program, as --list shows them; all by default")
    add("--list", action="store_true", help="list the programs, as SUITE/PROGRAM")
    add("--filter", metavar="PATTERN", help="run only the Criterion tests that match, as in 'problem/bad_*'")
    add("--require-gpu", action="store_true", help="fail if there is no real GPU")
    add("-j", "--jobs", type=positive, default=len(os.sched_getaffinity(0)), metavar="N", help="default: the cores")
    add("-v", "--verbose", action="store_true", help="show the output of programs that pass too")
    add("--wrap", default="", metavar="COMMAND", help="run each program under this, such as compute-sanitizer")
    add("--timeout-factor", type=positive, default=3, metavar="N", help="multiplies each time limit; default: 3")
    add("--logs", type=Path, metavar="FOLDER", help="default: test-logs in the build folder")
    add("--build", type=lambda text: Path(text).resolve(), default=ROOT / "build", help=argparse.SUPPRESS)
    add("--parse-only", action="store_true", help=argparse.SUPPRESS)
    return parser


def main() -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    if options.parse_only:
        return 0
    programs = read_programs(options.build)
    unknown = set(options.names).difference(*({p.name, p.label, *p.suites} for p in programs))
    if unknown:
        parser.error(f"no suite or program is called {', '.join(sorted(unknown))}; see --list")
    if options.names:
        programs = [p for p in programs if {p.name, p.label, *p.suites} & set(options.names)]
    if options.filter:
        programs = [p for p in programs if p.uses_criterion]
    if options.list:
        print("\n".join(p.label for p in programs))
        return 0

    with tempfile.TemporaryDirectory(prefix="nvfp4-check-") as scratch:
        runner = Runner(options, Path(scratch))
        devices = runner.devices()
        outcomes = runner.run_all(programs) if devices else {"devices": Outcome(failed=["no device to test on"])}
    total = Outcome()
    for label, outcome in outcomes.items():
        total.passed += outcome.passed
        total.failed += [f"{label}: {case}" for case in outcome.failed]
        total.skipped += outcome.skipped
    if total == Outcome():
        total.failed.append("no test matches")
    print()
    for case in total.failed:
        print(f"Failed: {case}")
    print(f"Kernels ran on: {devices or 'nothing'}")
    print(total)
    return 1 if total.failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
