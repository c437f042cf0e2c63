"""Running jobs in separate processes, so that a crash affects only one job."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import torch

from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.limits import count_usable_cores

Job = dict[str, Any]
Reply = dict[str, Any]  # `result`, or `error`


class Worker:
    """A process that runs jobs in sequence. It is restarted after a failure, which may corrupt its CUDA context."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = {**os.environ, "PYTHONIOENCODING": "utf-8", **environment}
        self._process: subprocess.Popen[str] | None = None
        self.closed = False

    def _start_process(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [sys.executable, "-W", "ignore", "-m", "mmxspec.studies.worker", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self._environment,
            start_new_session=True,  # Ctrl-C reaches only the study, which then terminates its workers.
        )

    def run(self, job: Job) -> Reply:
        if self.closed:
            return {"error": "interrupted"}
        process = self._process = self._process or self._start_process()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(job, default=os.fspath), file=process.stdin, flush=True)
        line = process.stdout.readline()
        reply = json.loads(line) if line else {"error": f"its process ended with status {process.wait()}"}
        if "error" in reply:
            self._stop_process()
        return reply

    def _stop_process(self) -> None:
        process, self._process = self._process, None
        if process:
            process.terminate()
            process.wait()

    def close(self) -> None:
        self.closed = True
        self._stop_process()


def get_gpu_ids(indices: Sequence[int]) -> list[str]:
    """Return the `CUDA_VISIBLE_DEVICES` entry of each of this process's GPU indices; a cluster may have set that."""
    gpu_count = torch.cuda.device_count()
    for index in indices:
        if not 0 <= index < gpu_count:
            raise InputError(f"--gpus: there is no GPU {index}; this process sees {gpu_count}, indexed from 0")
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [visible_devices.split(",")[index] for index in indices]
    return [str(index) for index in indices]


def create_workers(gpu_ids: Sequence[str], worker_count: int) -> list[Worker]:
    """Assign the GPUs round-robin. The workers divide the cores and the memory as the ranks of one node would."""
    workers = []
    for index in range(worker_count):
        environment = {}
        if worker_count > 1:
            environment["LOCAL_WORLD_SIZE"] = str(worker_count)
            environment["OMP_NUM_THREADS"] = str(max(count_usable_cores() // worker_count, 1))
        if gpu_ids:
            environment["CUDA_VISIBLE_DEVICES"] = gpu_ids[index % len(gpu_ids)]
        workers.append(Worker(environment))
    return workers


def run_jobs(
    jobs: Sequence[Job], workers: Sequence[Worker], report_progress: Callable[[Job, Reply | None], None]
) -> list[Reply]:
    """Return the replies in order. `report_progress` is called with None when a job starts, then with its reply."""
    idle_workers: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle_workers.put(worker)

    def run_job(job: Job) -> Reply:
        worker = idle_workers.get()
        report_progress(job, None)
        reply = worker.run(job)
        idle_workers.put(worker)
        if not worker.closed:
            report_progress(job, reply)
        return reply

    pool = ThreadPoolExecutor(len(workers))
    try:
        return list(pool.map(run_job, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
