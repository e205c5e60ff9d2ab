"""What checkpoints and stored traces share."""

import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

UNFINISHED = ".unfinished"


def describe(structure: Any) -> str:
    """Its text without memory addresses, so that another process gives the same."""
    return re.sub(r" at 0x\w+", "", str(structure))


def write_whole(path: Path, content: bytes) -> None:
    """Whole or not at all, even if the process or the machine stops. Links and permissions are kept."""
    path = path.resolve()
    temporary = path.with_name(uuid.uuid4().hex + UNFINISHED)
    try:
        with temporary.open("wb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
