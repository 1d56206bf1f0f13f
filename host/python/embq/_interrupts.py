"""Ctrl-C during a call of the library, and its word of a long wait.

Python runs pending signal handlers as any Python function starts. In a callback, that would run
them in the middle of a call that holds locks, and ctypes would drop what they raise. So both
callbacks are made of built-in functions alone. Only the handler of SIGINT runs during a call, and
the call stops only if it raises. Those of other signals wait until the call has returned.
"""

import _thread
import atexit
import ctypes
import logging
import operator
import signal
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import Any

from embq import _structs

YOUNG_SECONDS, QUIET_SECONDS = 0.25, 1.0  # of a wait, as in host/threads/deadline.c
_INTERVAL_MS = 50  # each question takes the GIL, which a busy thread may keep for 5 ms
logger = logging.getLogger("embq")


class _ThreadState(threading.local):
    raised: Sequence[BaseException] = ()  # while it has any, this thread's calls stop
    is_callers = False  # that list is not to be raised or emptied here

    @property
    def after_handler(self) -> Sequence[BaseException]:
        try:
            if callable(handler := signal.getsignal(signal.SIGINT)):
                handler(signal.SIGINT, sys._getframe())
        except BaseException as error:
            self.raised = [error]
        return self.raised


_state = _ThreadState()


def keep(error: BaseException) -> None:
    """Has the running call raise this once it has failed."""
    _state.raised = [error]


def is_stopping() -> bool:
    return bool(_state.raised)


def mark_as_told(interrupt: BaseException) -> None:
    """The other ranks have heard of it, or the communicator is broken already."""
    vars(interrupt)["embq_told"] = True


def was_told(interrupt: BaseException) -> bool:
    return "embq_told" in vars(interrupt)


def raise_kept(has_failed: bool = True) -> None:
    if (raised := _state.raised) and not _state.is_callers:
        _state.raised = ()
        if has_failed:  # a collective call fails on all ranks or none
            mark_as_told(raised[0])
        raise raised[0]


@contextmanager
def stopping_on(raised: Sequence[BaseException]) -> Iterator[None]:
    """This thread's calls stop once the list, which another thread may fill, is not empty."""
    before = _state.raised, _state.is_callers
    _state.raised, _state.is_callers = raised, True
    try:
        yield
    finally:
        _state.raised, _state.is_callers = before


def _log_waits() -> None:
    for text in list(_waits):
        if _waits.pop(text, None):
            logger.warning("%s", text.decode(errors="replace"))


# A new key starts a thread, which logs it.
_waits: defaultdict[bytes, int] = defaultdict(partial(_thread.start_new_thread, _log_waits, ()))


def install(set_watcher: Callable[[Any], None]) -> None:
    # It gives 1, once, on the main thread if SIGINT has come, and runs no handler.
    has_interrupt = iter(ctypes.pythonapi.PyOS_InterruptOccurred, None)
    attributes = map(("raised", "after_handler").__getitem__, has_interrupt)
    answers = map(getattr, repeat(_state), attributes)
    watcher = _structs.Watcher(
        _waits,
        _structs.SHOULD_STOP(partial(next, answers)),
        _structs.NOTE_WAIT(operator.getitem),
        _INTERVAL_MS,
    )
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(watcher))  # a daemon thread may outlive the module
    set_watcher(watcher)
    atexit.register(set_watcher, None)
