"""Running the jobs of a plan."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from mmxspec.checkpoint.work_dir import WorkDirBusyError, lock_work_dir
from mmxspec.studies.inputs import read_inputs, write_inputs
from mmxspec.studies.plan import Plan, Run
from mmxspec.studies.scheduling import Job, Reply, create_workers, run_jobs
from mmxspec_core.utils.console import console


def _report_progress(job: Job, reply: Reply | None) -> None:
    if job["kind"] != "run":
        return
    if reply is None:
        console.print(f"{job['title']}: running; its log is {job['log']}")
    else:
        console.print(f"{job['title']}: {'failed' if 'error' in reply else 'finished'}")


def _build_job(run: Run) -> Job:
    return run.job | msgspec.to_builtins(dict(training_inputs=run.inputs.training, test_inputs=run.inputs.test))


def _record_missing_inputs(runs: Sequence[Run]) -> None:
    """Format 1 recorded no inputs. The current ones are assumed, so that any later change is detected."""
    for run in runs:
        if run.is_stored() and not read_inputs(run.work_dir):
            write_inputs(run.inputs.training, run.work_dir)
        if run.state == "finished" and not read_inputs(run.stamp_path.parent):
            write_inputs(run.inputs.test, run.stamp_path.parent)


def _split_jobs(runs: Sequence[Run]) -> tuple[list[Job], list[Job]]:
    """Return the jobs that may run in parallel, and those that must follow serially.

    A model may be tested on several datasets, but only one process at a time can lock its work directory.
    """
    jobs_by_stamp = {run.stamp_path: _build_job(run) for run in runs}
    parallel_jobs: dict[str, Job] = {}
    serial_jobs = []
    for job in jobs_by_stamp.values():
        if job["work_dir"] in parallel_jobs:
            serial_jobs.append(job)
        else:
            parallel_jobs[job["work_dir"]] = job
    return list(parallel_jobs.values()), serial_jobs


def execute_plan(
    plan: Plan, work_dir: Path, gpu_ids: Sequence[str], worker_count: int, tables_only: bool
) -> tuple[list[dict[str, Any]], list[str]]:
    """Complete the unfinished runs unless `tables_only`, and profile each model.

    Returns:
        The result of each of `plan.cost_jobs`, empty if it failed, and an error message for each job that failed.
    """
    unfinished_runs = [run for run in plan.runs if run.state != "finished"]
    parallel_jobs, serial_jobs = _split_jobs([] if tables_only else unfinished_runs)
    cost_jobs = plan.cost_jobs
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_work_dir(work_dir, wait=False))
        except WorkDirBusyError:
            if not tables_only:
                raise
            cost_jobs = [job | {"latency": False} for job in cost_jobs]  # The machine is busy training.
        else:
            _record_missing_inputs(plan.runs)
        workers = create_workers(gpu_ids, max(min(worker_count, len(parallel_jobs)), 1))
        # Cost jobs run last and one at a time, so that latency is measured on an idle machine with all its cores.
        cost_workers = workers if len(workers) == 1 else create_workers(gpu_ids, 1)
        for worker in *workers, *cost_workers:
            stack.callback(worker.close)
        replies = run_jobs(parallel_jobs, workers, _report_progress)
        replies += run_jobs(serial_jobs, workers[:1], _report_progress)
        cost_replies = run_jobs(cost_jobs, cost_workers, _report_progress)
    for run in unfinished_runs:
        run.update_state()
    outcomes = zip([*parallel_jobs, *serial_jobs, *cost_jobs], replies + cost_replies, strict=True)
    errors = [f"{job['title']}: {reply['error']}" for job, reply in outcomes if "error" in reply]
    return [reply.get("result", {}) for reply in cost_replies], errors
