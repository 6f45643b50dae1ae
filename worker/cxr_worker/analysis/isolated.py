"""Decoding images in a process of their own, where a crash or a hang harms nothing."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def decodes_safely(image: Path, seconds: float) -> bool:
    """Whether the decoder comes back from this image, with a picture or with an error."""
    return _succeeds([image], seconds)


def same_picture(one: Path, other: Path, seconds: float) -> bool:
    """Whether both images decode, at their full resolution, to the same picture."""
    return _succeeds([one, other], seconds)


def _succeeds(images: list[Path], seconds: float) -> bool:
    command = [sys.executable, "-P", "-m", __name__, *map(str, images)]
    try:
        # Its own session keeps a Ctrl-C at the terminal from passing for a crash.
        run = subprocess.run(command, capture_output=True, timeout=seconds, start_new_session=True)
    except subprocess.TimeoutExpired:
        return False
    return run.returncode == 0


def _main(images: list[Path]) -> bool:
    import numpy as np

    from cxr_node.pixels import open_image

    if len(images) == 2:
        one, other = (open_image(image, in_full=True).picture for image in images)
        return np.array_equal(one, other)
    with suppress(Exception):
        open_image(images[0])
    return True


if __name__ == "__main__":
    sys.exit(not _main([Path(argument) for argument in sys.argv[1:]]))
