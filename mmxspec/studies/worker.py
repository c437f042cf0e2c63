"""The process that runs a study's jobs. It reads each as a line of JSON, and replies with one."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from mmxspec.apis.profiling import profile
from mmxspec.apis.testing import test
from mmxspec.apis.training import train
from mmxspec.config.errors import wrap_disk_errors
from mmxspec.config.loading import load_config
from mmxspec.engine.machine import get_device_name, select_device
from mmxspec.engine.result_files import archive_files
from mmxspec.studies.data import get_test_split
from mmxspec.studies.inputs import write_inputs
from mmxspec.studies.scheduling import Job, Reply
from mmxspec_core.utils.errors import InputError, summarize_error
from mmxspec_core.utils.files import write_json
from mmxspec_core.utils.garbage_collection import freeze_imported_objects
from mmxspec_core.utils.run_paths import contains_run


def _train_and_test(job: Job) -> None:
    work_dir, stamp_path = Path(job["work_dir"]), Path(job["stamp_path"])
    results_directory = stamp_path.parent
    if not contains_run(work_dir):
        write_inputs(job["training_inputs"], work_dir)
    checkpoint = train(load_config(job["config"], **job["settings"]), work_dir, resume=True)
    if results_directory.exists():  # Its results are stale, or its test was interrupted.
        print(f"Earlier results: moved to {archive_files([results_directory], work_dir)}")
    test_cfg = load_config(job["config"], **job["settings"] | job["test_settings"])
    test(test_cfg, checkpoint, results_directory, split=get_test_split(test_cfg))
    write_inputs(job["test_inputs"], results_directory)
    write_json(job["stamp"], stamp_path, indent=2)


def _measure_cost(job: Job) -> dict[str, Any]:
    cfg = load_config(job["config"], **job["settings"])
    device = select_device(cfg.get("device"))
    device_name = f"{torch.get_num_threads()} CPU threads" if device.type == "cpu" else get_device_name(device)
    return {**profile(cfg, latency=job["latency"]), "img_size": cfg.img_size, "device": device_name}


def _exit_with_study(study_pid: int) -> None:
    """The study may not be the direct parent: in a Windows venv, `sys.executable` is a launcher."""
    with suppress(psutil.NoSuchProcess):
        study = psutil.Process(study_pid)
        while study.is_running() and study.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _redirect_output(log_path: Path) -> None:
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("a") as log:
        for stream in sys.stdout, sys.stderr:
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())


def _run_job(job: Job) -> Reply:
    log_path = Path(job["log"])
    try:
        with wrap_disk_errors(log_path.parent):
            _redirect_output(log_path)
            if job["kind"] == "cost":
                return {"result": _measure_cost(job)}
            _train_and_test(job)
        return {"result": None}
    except Exception as error:  # The other jobs continue, and the log has the traceback.
        with suppress(OSError):  # The log may be on a full disk, and the reply must still be sent.
            traceback.print_exc()
        return {"error": str(error) if isinstance(error, InputError) else summarize_error(error)}


def main() -> None:
    threading.Thread(target=_exit_with_study, args=(int(sys.argv[1]),), daemon=True).start()
    freeze_imported_objects()
    reply_stream = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    for line in sys.stdin:
        print(json.dumps(_run_job(json.loads(line))), file=reply_stream, flush=True)


if __name__ == "__main__":
    main()
