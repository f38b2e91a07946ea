"""One case from start to end: try each configuration alone, then time the best of each contender in turn."""

import json
import time
from collections import Counter
from typing import Any

from cases import Case
from child import CallError, Child, HangError

TRIAL_REPLAYS = 3
FINAL_REPLAYS = 21
SWEEP_REPLAYS = 15
FINALISTS = 2  # of each contender
SLOW_STEP_SECONDS = 60
HANGS_TO_GIVE_UP = 2

Record = dict[str, Any]


class Contest:
    def __init__(self, child: Child, hang_seconds: float) -> None:
        self._child = child
        self._hang_seconds = hang_seconds
        self._hangs: Counter[str] = Counter()

    def _measure(self, case: Case, records: list[Record], replays: int, seconds: float) -> list[Record]:
        choices = [(record["contender"], record["config"]) for record in records]
        self._child.call(SLOW_STEP_SECONDS, "prepare", case, choices)
        times = self._child.call(seconds, "measure", choices, replays)
        return [record | timed for record, timed in zip(records, times, strict=True)]

    def _try(self, case: Case, contender: str, config: Any) -> Record:
        record = {"contender": contender, "config": config}
        key = json.dumps(config)
        if contender == "humming" and self._hangs[key] >= HANGS_TO_GIVE_UP:
            return record | {"failure": "not tried, since it hung on other shapes"}
        # The others plan or load on their first call.
        seconds = self._hang_seconds if contender == "humming" else 3 * self._hang_seconds
        try:
            return self._measure(case, [record], TRIAL_REPLAYS, seconds)[0]
        except CallError as error:
            self._hangs[key] += isinstance(error, HangError)
            return record | {"failure": str(error)}

    def _search_humming(self, case: Case, stages: list[list[tuple[Any, str | None]]], until: float) -> list[Record]:
        """Varies one stage at a time, keeping the best so far for the other."""
        trials: list[Record] = [
            {"contender": "humming", "config": [kernel], "failure": fault}
            for options in stages
            for kernel, fault in options
            if fault
        ]
        usable = [[kernel for kernel, fault in options if not fault] for options in stages]
        if not all(usable):
            return trials
        best, best_us = [options[0] for options in usable], float("inf")
        changes = [(stage, kernel) for stage, options in enumerate(usable) for kernel in options[1:]]
        for stage, kernel in [(0, best[0]), *changes]:
            config = [*best[:stage], kernel, *best[stage + 1 :]]
            if time.monotonic() > until and best_us < float("inf"):
                trials.append({"contender": "humming", "config": config, "failure": "no time was left to try it"})
                continue
            trials.append(self._try(case, "humming", config))
            if trials[-1].get("us", best_us) < best_us:
                best, best_us = config, trials[-1]["us"]
        return trials

    def _final(self, case: Case, finalists: list[Record], trials: list[Record]) -> list[Record]:
        seconds, replays = 4 * self._hang_seconds, SWEEP_REPLAYS if case.swept else FINAL_REPLAYS
        try:
            return self._measure(case, finalists, replays, seconds)
        except CallError:
            pass
        # One of them fails only at times. Find it, and hold the final without it.
        sound = []
        for record in finalists:
            try:
                self._measure(case, [record], replays, seconds)
                sound.append(record)
            except CallError as error:
                trials.append({"contender": record["contender"], "config": record["config"], "failure": str(error)})
        return self._measure(case, sound, replays, seconds) if sound else []

    def run(self, case: Case, configs: dict[str, Any], search_until: float) -> Record:
        """`configs` has a list for each contender; Humming's has a list for each stage."""
        trials: list[Record] = []
        finalists: list[Record] = []
        for name, options in configs.items():
            if name == "humming":
                own = self._search_humming(case, options, search_until)
            else:
                own = [self._try(case, name, config) for config in options]
            trials += own
            finalists += sorted((trial for trial in own if "us" in trial), key=lambda trial: trial["us"])[:FINALISTS]
        return self._decide(case, finalists, trials)

    def run_defaults(self, case: Case, configs: dict[str, Any]) -> Record:
        """With no search: each contender has one configuration."""
        return self._decide(case, [{"contender": name, "config": config} for name, config in configs.items()], [])

    def _decide(self, case: Case, finalists: list[Record], trials: list[Record]) -> Record:
        result: Record = case.heading | {"best": {}, "trials": trials}
        try:
            final = self._final(case, finalists, trials) if finalists else []
        except CallError as error:
            return result | {"failure": str(error)}
        for record in sorted(final, key=lambda record: record["us"]):
            result["best"].setdefault(record.pop("contender"), record)
        return result
