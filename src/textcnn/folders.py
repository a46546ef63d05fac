"""Where textcnn keeps what it can fetch or compute again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """The folder named by TEXTCNN_CACHE, or the platform's cache folder for this user."""
    return Path(os.environ.get("TEXTCNN_CACHE") or user_cache_path("textcnn"))
