"""Every table under a path, one at a time: a file, a folder or a tar archive."""

import gzip
import importlib
import tarfile
import zlib
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import IO, Any

from shotcaller.data.formats.grids import GRID_SUFFIXES
from shotcaller.data.formats.opening import MEGABYTE, is_hidden, walk
from shotcaller.data.tables.settings import TableSettings
from shotcaller.data.tables.table import Table, Tables, attempt, check_table
from shotcaller.errors import ShotcallerError

# Modules of this package. A parser is imported when its format is first met.
_READERS = {
    ".json": "wdc",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
    ".mdx": "markdown",
    **dict.fromkeys(GRID_SUFFIXES, "spreadsheets"),
}
_ARCHIVES = (".tar", ".tar.gz", ".tgz")
_GZIP_MARK = b"\x1f\x8b"
_FORMATS = ", ".join((*_READERS, *_ARCHIVES))


def read_tables(path: Path, settings: TableSettings, ignored: Counter[str]) -> Tables:
    """Yield the tables in a fixed order, and count the files of other kinds in `ignored`."""
    path = path.expanduser()
    if not path.exists():
        raise ShotcallerError(f"{path} does not exist: give a file, folder or archive of tables.")
    if not path.is_dir() and not _is_readable(path.name):
        raise ShotcallerError(f"Cannot read tables from {path}: use one of {_FORMATS}.")
    return _Reader(settings, ignored).read(path)


def table_files(path: Path) -> list[Path]:
    """The files that `read_tables` would open."""
    found = (file for file in walk(path) if isinstance(file, Path))
    return [file for file in found if _is_readable(file.name) and file.is_file()]


class _Reader:
    def __init__(self, settings: TableSettings, ignored: Counter[str]) -> None:
        self._settings = settings
        self._ignored = ignored

    def read(self, path: Path) -> Tables:
        for file in walk(path):
            try:
                yield from self._checked(self._file(file))
            except OSError as error:
                yield ShotcallerError(f"Cannot read {file}: {error.strerror}.")

    def _file(self, path: Path | ShotcallerError) -> Tables:
        if isinstance(path, ShotcallerError):
            raise path
        name = str(path)
        if not self._wanted(path.name):
            return
        if not path.is_file():
            raise ShotcallerError(f"{name} is a broken link or not a regular file: remove it.")
        with path.open("rb") as file:
            if _is_archive(name):
                yield from self._archive(file, name, nested=False)
            else:
                yield from self._document(file, path.stat().st_size, name)

    def _document(self, file: IO[bytes], size: int, name: str) -> Tables:
        self._settings.check_size(name, size)
        reader = importlib.import_module(f"{__package__}.{_READERS[_suffix(name)]}")
        yield from reader.read(file.read(), name, self._settings)

    def _archive(self, file: Any, name: str, *, nested: bool) -> Tables:
        limit = self._settings.max_archive_gb
        try:
            if file.peek(2).startswith(_GZIP_MARK):
                file = gzip.GzipFile(fileobj=file)  # Unlike tarfile, it verifies the checksum.
            with tarfile.open(fileobj=file, mode="r|", tarinfo=_StrictHeader) as archive:
                while (member := archive.next()) is not None:
                    # tarfile keeps every header that it has read.
                    archive.members.clear()  # type: ignore[attr-defined]
                    if member.offset_data + member.size > limit * 1000 * MEGABYTE:
                        raise ShotcallerError(
                            f"{name} unpacks to more than {limit:g} GB, and the rest is not "
                            "read: split it, or raise max_archive_gb."
                        )
                    yield from self._checked(self._member(archive, member, name, nested))
            file.read(MEGABYTE)  # The checksum comes after the padding.
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise ShotcallerError(
                f"{name} is cut off, damaged or not a tar archive ({error}), so tables may be "
                "missing or altered: fetch it again."
            ) from None

    def _member(
        self, archive: tarfile.TarFile, member: tarfile.TarInfo, archive_name: str, nested: bool
    ) -> Tables:
        inside = PurePosixPath(member.name)
        if any(map(is_hidden, inside.parts)) or not member.isfile():
            return
        name = f"{archive_name}/{inside}"
        if not self._wanted(inside.name) or (file := archive.extractfile(member)) is None:
            return
        if _is_archive(name) and not nested:
            yield from self._archive(file, name, nested=True)
        elif _suffix(name) in _READERS:
            yield from self._document(file, member.size, name)
        else:
            raise ShotcallerError(f"{name} is an archive two levels deep: unpack it first.")

    def _wanted(self, name: str) -> bool:
        wanted = _is_readable(name)
        if not wanted:
            self._ignored[_suffix(name) or "no extension"] += 1
        return wanted

    def _checked(self, tables: Tables) -> Tables:
        """Apply the limits to each table, and keep a file's fault from ending the run."""
        try:
            for table in tables:
                if isinstance(table, Table):
                    table = attempt(check_table, table, self._settings)
                yield table
        except ShotcallerError as error:
            yield error


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the archive's end, and says nothing."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise  # The block of zeros that marks the real end.
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def _is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVES)


def _is_readable(name: str) -> bool:
    return _suffix(name) in _READERS or _is_archive(name)
