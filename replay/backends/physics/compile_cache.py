"""Make numba's cache of compiled code work on read-only installs and survive damaged files."""

import atexit
import hashlib
import os
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType
from typing import Any

import wrapt

from replay.core.files import cache_dir, is_writable, package_dir

# The packages whose compiled functions a replay calls. Other packages' caches are left alone.
_PACKAGES = ("replay", "robosuite")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def prepare_compile_cache(numba: ModuleType) -> None:
    """Set up the cache. This has to run before a function with `cache=True` is defined."""
    _ensure_writable_folder(numba)
    _recompile_damaged_files(numba.core.caching)


def _ensure_writable_folder(numba: ModuleType) -> None:
    """Give numba a temporary folder if it has no other, since it would fail on import.

    numba tries NUMBA_CACHE_DIR, then the source's folder, then the user's cache folder.
    """
    configured = os.environ.get("NUMBA_CACHE_DIR")
    source_folders = filter(None, map(package_dir, _PACKAGES))
    if (configured and is_writable(Path(configured))) or is_writable(cache_dir().parent / "numba"):
        return
    if not all(map(is_writable, source_folders)):
        # The cache holds pickles, so the folder must be new and private. Workers inherit it.
        folder = os.environ["NUMBA_CACHE_DIR"] = mkdtemp(prefix="replay-harness-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        numba.config.reload_config()


def _recompile_damaged_files(caching: Any) -> None:
    """Make numba treat a damaged cache file as absent, so that it compiles and overwrites it.

    numba has no public way to do this, so private methods are overridden.
    """

    class CheckedCacheFile(caching.IndexDataCacheFile):
        def _load_index(self) -> Any:
            try:
                return super()._load_index()
            except Exception:  # unpickling garbage can raise any error
                return {}

        def _dump(self, value: Any) -> bytes:
            # pickle ignores trailing bytes, so robosuite still reads its files without us.
            content = super()._dump(value)
            return content + _checksum(content)

        def _load_data(self, name: str) -> Any:
            # Damaged machine code can unpickle without an error and then crash the process.
            stored = Path(self._data_path(name)).read_bytes()
            content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
            return pickle.loads(content) if checksum == _checksum(content) else None

    def use_checked_file(init: Callable[..., None], cache: Any, args: Any, kwargs: Any) -> None:
        init(*args, **kwargs)
        if str(cache._py_func.__module__).partition(".")[0] in _PACKAGES:
            cache._cache_file.__class__ = CheckedCacheFile

    wrapt.wrap_function_wrapper(caching, "Cache.__init__", use_checked_file)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
