import gc
import signal
import threading
import time

import pytest

import bayesdtr as bd


def test_ctrl_c_during_nuts_is_an_interrupt_and_stops_the_sampler(sample, nuts_fit):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as _holds_the_sampler:
        bd.Emulator(nuts=bd.Nuts(draws=100_000)).fit(*sample, random_seed=1)
    used = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - used < 0.05


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_ctrl_c_during_compiled_code_is_an_interrupt(map_fit):
    """About half of the interrupts land inside a Numba function."""
    search = bd.Search({"x": (0, 1), "y": (0, 1)}, emulator=map_fit.emulator, random_seed=1)
    search.run(lambda x, y: x * y, 2)

    def interrupted_search():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        search.run(lambda x, y: x * y, 80)

    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    gc.disable()  # Python ignores an interrupt that lands in a finalizer
    try:
        for _ in range(20):
            with pytest.raises(KeyboardInterrupt):
                interrupted_search()
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)
