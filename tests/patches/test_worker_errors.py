import pytest
from torch.utils.data import DataLoader

from mmxspec_core.utils.errors import InputError


def raise_first(errors):
    raise errors[0]


def load_in_worker(error):
    list(DataLoader([error], num_workers=1, collate_fn=raise_first, multiprocessing_context="fork"))


def test_input_error_from_a_worker_keeps_its_fields():
    with pytest.raises(InputError) as caught:
        load_in_worker(InputError("is truncated", "a.txt", 3))
    assert (str(caught.value), caught.value.file, caught.value.line) == ("a.txt, line 3: is truncated", "a.txt", 3)


def test_bug_in_a_worker_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError, match="in raise_first"):
        load_in_worker(ZeroDivisionError())
