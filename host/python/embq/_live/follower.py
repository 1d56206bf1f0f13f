"""Tables that keep up with a checkpoint."""

import ctypes
import os
import threading
from collections.abc import Mapping

from embq import _structs
from embq._checkpoint import COPY_ON_WRITE, MAP, Path, load_options, model_of, tables_of
from embq._communicator import Communicator, collective, together
from embq._devices import DeviceLike
from embq._errors import ArgumentError
from embq._library import Handle, c, c_text, owning
from embq._plan import Plan
from embq._table import Table


class Follower:
    """Make one with `follow`."""

    def __init__(
        self,
        handle: Handle,
        path: str,
        tables: Mapping[str, Table],
        communicator: Communicator | None = None,
    ) -> None:
        self._communicator = communicator
        self._handle, self._path, self._tables = handle, path, dict(tables)
        self._advancing = threading.Lock()

    @property
    def tables(self) -> dict[str, Table]:
        """They stay the same objects, so lookups that were prepared on them see each version."""
        return dict(self._tables)

    @property
    def version(self) -> int:
        """That of the tables: 0 for a folder's first save, and one more for each later one."""
        return int(c.follower_version(self._handle))

    def advance(self) -> bool:
        """Brings the tables up to date, and says whether there was anything new.

        Other threads may go on looking up, and each lookup sees one version of all its tables. If
        it fails, the tables are as they were. With a communicator it is collective.
        """
        moved = ctypes.c_bool()
        with self._advancing:
            if self._communicator:
                self._communicator._take_turn()
            c.follower_advance(self._handle, moved)
        return moved.value

    def __repr__(self) -> str:
        return f"embq.Follower({self._path!r}, {len(self._tables)} tables, version {self.version})"


def start_following(
    path: Path,
    tables: Mapping[str, Table] | None,
    load: _structs.LoadOptions,
    communicator: Communicator | None,
) -> tuple[Handle, str, Mapping[str, Table], Communicator | None]:
    """A follower's arguments."""
    with together(communicator):
        folder = os.path.abspath(path)  # the process may change its folder
        text, model = c_text(folder, "the path"), None if tables is None else model_of(tables)
    options = _structs.FollowOptions(
        ctypes.pointer(load), model and model.address, communicator and communicator._handle.address
    )
    handle = owning(c.follower_free, model, communicator).made_by(c.follower_create, text, options)
    followed = tables_of(c.follower_model(handle)) if tables is None else tables
    return handle, folder, followed, communicator


@collective
def follow(
    path: Path,
    device: DeviceLike | None = None,
    *,
    tables: Mapping[str, Table] | None = None,
    plan: Plan | None = None,
    rank: int | None = None,
    communicator: Communicator | None = None,
    mmap: bool = False,
    hot_bytes: int | str | None = None,
) -> Follower:
    """Loads a checkpoint as `load` does, or into `tables`, and can then keep up with its saves.

    With a `communicator`, all ranks have the same version. Give the one that their lookups use,
    and advance between the same two lookups on every rank.
    """
    with together(communicator):
        if tables is None:
            flags = (MAP | COPY_ON_WRITE) * bool(mmap)
            load = load_options(device, plan, rank, communicator, flags, hot_bytes)
        elif mmap or plan or hot_bytes or rank is not None or device is not None:
            raise ArgumentError(
                "tables keep their places, so they take no device, plan, mmap or hot_bytes"
            )
        else:
            load = _structs.LoadOptions()
    return Follower(*start_following(path, tables, load, communicator))
