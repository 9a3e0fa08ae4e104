"""Atomic file replacement, and validation of output paths."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from berkson.errors import format_option
from berkson.io.sources import list_sources

Path = str | os.PathLike[str]


def check_destination(option: str, path: Path | None, source: object) -> None:
    """Raise ValueError if `path`, the value of `option`, cannot be written or would change the data in `source`."""
    if path is None:
        return
    argument = format_option(option, os.fspath(path))
    try:
        resolved_path = _resolve_destination(path)
    except OSError as error:
        raise ValueError(f"{argument}: {error.strerror}") from None
    for file in list_sources(source):
        if not isinstance(file, str | os.PathLike):
            continue
        if os.path.isdir(file) and resolved_path.startswith(os.path.join(os.path.realpath(file), "")):
            raise ValueError(f"{argument} is inside the data set's directory, where it would be read as data")
        if os.path.isfile(path) and os.path.samestat(os.stat(path), os.stat(0 if file == "-" else file)):
            raise ValueError(f"{argument} would overwrite the data")


def _resolve_destination(path: Path) -> str:
    """Return the file that `path` names, or raise OSError if it may not be replaced."""
    # `realpath` alone would turn "data.csv/" and "absent/../data.csv", which the system rejects, into "data.csv".
    resolved_path, (directory, name) = os.path.realpath(path), os.path.split(path)
    if not name or os.path.isdir(path) or not os.path.isdir(directory or os.curdir):
        raise OSError(errno.EINVAL, "give the name of a file, in a directory that exists", os.fspath(path))
    # Renaming ignores the permissions of the file that it replaces, and `access` ignores them for root.
    if os.path.exists(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        raise OSError(errno.EACCES, "the file is read-only", os.fspath(path))
    if not (_is_stream(path) or os.access(os.path.dirname(resolved_path), os.W_OK)):
        raise OSError(errno.EACCES, "its directory is not writable", os.fspath(path))
    return resolved_path


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written directly, and must not be renamed over."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path`, with its owner and mode, only if the block succeeds."""
    resolved_path = _resolve_destination(path)
    if _is_stream(path):
        yield path
        return
    temporary_path = os.path.join(os.path.dirname(resolved_path), f".berkson-{os.urandom(6).hex()}.tmp")
    try:
        open(temporary_path, "x").close()
        if os.path.exists(resolved_path):
            _copy_permissions(os.stat(resolved_path), temporary_path)
        yield temporary_path
        os.replace(temporary_path, resolved_path)
    except OSError as error:
        if error.filename == temporary_path:
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            os.remove(temporary_path)


def _copy_permissions(status: os.stat_result, path: str) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, status.st_uid):  # any member can set the group, but only root the owner
            with suppress(OSError):
                os.chown(path, owner, status.st_gid)
    os.chmod(path, stat.S_IMODE(status.st_mode) & 0o777)


def replace_file(path: Path, text: str) -> None:
    """Write `text` atomically: after a failure, `path` keeps its previous contents."""
    with stage_file(path) as staged_path:
        try:
            with open(staged_path, "w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                if staged_path is not path:
                    os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(staged_path)) from None
