import pytest

from mmxspec_core.utils.concurrency import read_ahead, run_in_background


def test_read_ahead_keeps_order_prefetches_one_and_propagates_errors():
    produced, consumed = [], []

    def generate_items():
        for number in range(50):
            produced.append(number)
            yield number
        raise KeyError

    with pytest.raises(KeyError):
        for number in read_ahead(generate_items()):
            consumed.append(number)
            assert len(produced) <= len(consumed) + 1
    assert consumed == list(range(50))


def test_background_calls_keep_order_and_propagate_errors():
    results = []
    with pytest.raises(ZeroDivisionError), run_in_background() as submit:
        for number in range(50):
            submit(results.append, number)
            assert len(results) >= number - 1
        submit(divmod, 1, 0)
    assert results == list(range(50))
