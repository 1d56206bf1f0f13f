"""Running a long call of the library with progress, and with Python's exceptions kept."""

import ctypes
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from embq import _structs
from embq._errors import DtypeError
from embq._interrupts import logger, stopping_on

Progress = bool | Callable[[str, int, int], bool | None] | None

_WARNING = "warning: "


class _Bar:
    """A bar on standard error for each activity in turn."""

    def __init__(self) -> None:
        self._activity: str | None = None
        self._bar: Any = None

    def __call__(self, activity: str, done: int, total: int) -> None:
        if activity != self._activity:
            from tqdm import tqdm  # type: ignore[import-untyped]

            self.close()
            self._activity = activity
            self._bar = tqdm(
                desc=activity,
                total=total,
                unit="B",
                unit_scale=True,
                unit_divisor=1024,
                leave=False,
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._activity = None


class Watch:
    """One call's callbacks. ctypes would print and drop what they raise, so it is kept here."""

    def __init__(self, progress: Progress) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            kind = type(progress).__name__
            raise DtypeError(f"progress is a {kind}, and must be True, False or a function")
        if progress is None:
            progress = bool(sys.stderr and sys.stderr.isatty())
        self._bar = _Bar()
        self._follow = self._bar if progress is True else progress
        self._failures: list[BaseException] = []
        self._warnings: list[str] = []
        self._struct = _structs.Progress(
            None,
            _structs.ADVANCE(self.guarded(self._advance, False)),
            _structs.NOTE(self.guarded(self._note, None)),
        )
        self.address = ctypes.addressof(self._struct)

    def guarded(self, callback: Callable[..., Any], if_failed: object) -> Callable[..., Any]:
        """It drops the C context. After a failure it only gives `if_failed`."""

        def call(_context: int, *arguments: Any) -> Any:
            if not self._failures:
                try:
                    return callback(*arguments)
                except BaseException as error:
                    self._failures.append(error)
            return if_failed

        return call

    def _advance(self, activity: bytes, done: int, total: int) -> bool:
        answer = self._follow(activity.decode(), done, total) if self._follow else None
        return bool(answer) if isinstance(answer, bool | np.bool_) else True

    def _note(self, text: bytes) -> None:
        line = text.decode(errors="replace")
        if line.startswith(_WARNING):
            self._warnings.append(line.removeprefix(_WARNING))
        else:
            self._bar.close()  # it is drawn again below the line
            logger.info("%s", line)

    def run(self, function: Callable[..., None], *arguments: object) -> None:
        """On the main thread, Ctrl-C would strike as a callback starts, where nothing can catch it.

        So the call gets a thread of its own, and this one only waits.
        """

        def work() -> None:
            with stopping_on(self._failures):
                function(*arguments)

        error = None
        with ThreadPoolExecutor(1, "embq") as pool:
            pool.submit(int).result()  # a pool does not wait for a thread whose start was cut short
            try:
                error = pool.submit(work).exception()
            except BaseException as interrupt:
                self._failures.insert(0, interrupt)
        self._bar.close()
        for text in self._warnings:
            warnings.warn(text, stacklevel=3)
        if failure := next(iter(self._failures), error):
            raise failure
