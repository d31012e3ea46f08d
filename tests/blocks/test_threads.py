import threading

import pytest

from xuncert.blocks import on_threads


def test_results_keep_their_order_and_calls_may_nest():
    def row(n):
        return on_threads(lambda k: n * k, range(5), 3)

    assert on_threads(row, range(7), 3) == [[n * k for k in range(5)] for n in range(7)]


def test_a_failure_on_another_thread_reaches_the_caller():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=30)

    def fail_elsewhere(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise KeyError("elsewhere")

    with pytest.raises(KeyError, match="elsewhere"):
        on_threads(fail_elsewhere, range(2), 2)
