"""The library's statuses as exceptions. Each is also the built-in one that fits it."""

import builtins


class Error(Exception):
    """The base of every error that the library reports."""


class ArgumentError(Error, ValueError):
    """A wrong call: a shape, a format, or an array on another device."""


class DtypeError(ArgumentError, TypeError):
    """An array of a dtype that the call does not take, or something that is no array."""


class RowError(Error, ValueError):
    """A row that cannot be stored or sent: not finite, or too large."""


class BatchError(Error, IndexError):
    """A lookup met a bad id, bad offsets or too many ids."""


class OutOfMemoryError(Error, builtins.MemoryError):
    """Host or device memory ran out, or a plan does not fit."""


class DeviceError(Error, RuntimeError):
    """A device is absent or unusable, or a CUDA call failed."""


class StorageError(Error, OSError):
    """The system refused to read or write a file."""


class FileError(Error, OSError, ValueError):
    """A file is damaged, or is not what it should be."""


class PeerError(Error, ConnectionError):
    """Another rank has died or stalled, or the transport has failed."""


class RankError(Error, RuntimeError):
    """A collective step failed on another rank. The communicator can still be used."""


class CancelledError(Error, RuntimeError):
    """A progress callback, or Ctrl-C on another rank, stopped a call. Its output is as it was."""


class MissingPackageError(Error, ImportError):
    """A file needs an optional package to read it. The message says how to install that."""
