"""Timing, process isolation and result collection for all benchmarks."""

import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Measurements:
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    speedup: dict[str, float] = field(default_factory=dict)

    def add(self, name: str, values: list[float], unit: str, **details: Any) -> None:
        summary = dict(median=statistics.median(values), min=min(values), max=max(values))
        self.rows[name] = dict(**summary, unit=unit, **details)

    def get_median(self, name: str) -> float:
        return self.rows[name]["median"]


def _run_quietly[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method(None, force=True)  # Loader workers start as they would for a user.
    return function(*arguments)


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` in a new process, which has its own threads, allocator and peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_run_quietly, function, *arguments).result()


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
