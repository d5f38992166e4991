import os
import signal
import time
from contextlib import closing

from packer.core.processes import Pool


def test_a_worker_that_holds_a_model_is_kept():
    def load():
        os.held = b"x" * (400 << 20)
        time.sleep(1.1)  # the pool looks for leaks once a second

    with closing(Pool(1)) as pool:
        worker = pool.submit(os.getpid)()
        pool.submit(load)()
        assert pool.submit(os.getpid)() == worker


def test_workers_never_hear_ctrl_c_though_their_owner_does():
    with closing(Pool(1)) as pool:
        assert signal.SIGINT in pool.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [])()
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])
