"""Where downloads and decoded data are kept."""

import os
import tempfile
from pathlib import Path

from lipnets.files import cache_folder


def is_writable(folder: Path) -> bool:
    """Creates `folder` if it can, and says whether files can be made in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def scratch_folder() -> Path:
    """A place for large temporary files. The system's own is often small, or held in memory."""
    folder = cache_folder() / "decoded"
    return folder if is_writable(folder) else Path(tempfile.gettempdir())
