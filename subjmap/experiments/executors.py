"""The local and remote process pools that run a sweep."""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import loky

CONNECT_TIMEOUT_SECONDS = 10
PARENT_POLL_SECONDS = 0.2


@contextmanager
def open_executor(executor: Executor | str | None, workers: int | None) -> Iterator[Executor]:
    """Yield ``executor``, a client of the Dask scheduler at that address, or a local pool."""
    if isinstance(executor, str):
        try:
            from distributed import Client
        except ImportError as error:
            raise ValueError('a Dask address needs the extra: pip install ".[dask]"') from error
        with Client(executor, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False) as client:
            yield client.get_executor(pure=False)
    elif executor is None:
        # Unlike the standard pool, loky's needs no __main__ guard and can be stopped at once.
        pool = loky.ProcessPoolExecutor(
            workers,
            env={"OMP_NUM_THREADS": "1"},
            initializer=_start_parent_watchdog,
            initargs=(os.getpid(),),
        )
        try:
            yield pool
        finally:
            pool.shutdown(kill_workers=True)
    else:
        yield executor


def _start_parent_watchdog(parent_pid: int) -> None:
    """Exit this worker when its parent dies, since SIGTERM and SIGKILL skip the pool's shutdown."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    if os.name == "posix":  # On Windows, a launcher process can lie between the two.
        threading.Thread(target=watch_parent, daemon=True).start()
