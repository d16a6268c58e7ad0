"""Somewhere for numba to keep compiled code. Without one it refuses to import our modules."""

import atexit
import os
import shutil
from pathlib import Path
from tempfile import mkdtemp
from types import ModuleType

from replay.core.files import cache_dir, is_writable, package_dir


def ensure_compile_cache(numba: ModuleType) -> None:
    """numba tries NUMBA_CACHE_DIR, then beside the source, then the user's cache folder."""
    stated = os.environ.get("NUMBA_CACHE_DIR")
    packages = filter(None, map(package_dir, ("replay", "robosuite")))
    if (stated and is_writable(Path(stated))) or is_writable(cache_dir().parent / "numba"):
        return
    if not all(map(is_writable, packages)):
        # A new folder, as the cache holds pickles. Worker processes inherit it.
        folder = os.environ["NUMBA_CACHE_DIR"] = mkdtemp(prefix="replay-harness-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        numba.config.reload_config()
