"""Finding the system programs that tests run against."""

import os
import shutil
from pathlib import Path

import pytest

DEBIAN_PACKAGES = {
    "Orthanc": "orthanc",
    "chromium": "chromium",
    "dciodvfy": "dicom3tools",
    "initdb": "postgresql",
    "pg_restore": "postgresql",
    "postgres": "postgresql",
    "redis-server": "redis-server",
    "strace": "strace",
    "unshare": "util-linux",
}


def missing(what, remedy):
    """Skip the test, except in CI, where a skip would hide a broken set-up."""
    message = f"{what} is missing; install it with: {remedy}"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def require(program):
    """Return the path of a system program. Anything not listed above is one of DCMTK's."""
    # Not PATH: pynetdicom installs scripts that hide DCMTK's storescu and echoscu.
    folders = ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"]
    folders += map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    found = shutil.which(program, path=os.pathsep.join(folders))
    if found is None:
        missing(program, f"sudo apt-get install {DEBIAN_PACKAGES.get(program, 'dcmtk')}")
    return found
