"""Decoding a suspect image in a process of its own, where a crash or a hang harms nothing."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def decodes_safely(image: Path, seconds: float) -> bool:
    """Whether the decoder comes back from this image, with a picture or with an error."""
    command = [sys.executable, "-P", "-m", __name__, str(image)]
    try:
        # Its own session keeps a Ctrl-C at the terminal from passing for a crash.
        trial = subprocess.run(
            command, capture_output=True, timeout=seconds, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        return False
    return trial.returncode == 0


if __name__ == "__main__":
    from cxr_node.pixels import open_image

    with suppress(Exception):
        open_image(Path(sys.argv[1]))
