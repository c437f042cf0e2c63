"""PyTorch sends an exception from a data loader worker as the text of its traceback.

The main process then raises a new exception with that text as its message, so an `InputError` would lose its one-line
message, its file and its line. With this patch, the errors that the CLI reports are sent as objects.
"""

import sys

from torch._utils import ExceptionWrapper
from torch.utils.data._utils import worker

from mmxspec_core.utils.errors import InputError


class WorkerExceptionWrapper(ExceptionWrapper):
    def __init__(self, where: str) -> None:
        super().__init__(where=where)
        error = sys.exception()
        self.error = error if isinstance(error, InputError | OSError) else None

    def reraise(self) -> None:
        if self.error is None:
            super().reraise()
        else:
            self.error.add_note(f"Raised {self.where}:\n{self.exc_msg}")  # Pickling drops the traceback.
            raise self.error


def patch_worker_errors() -> None:
    vars(worker)["ExceptionWrapper"] = WorkerExceptionWrapper
