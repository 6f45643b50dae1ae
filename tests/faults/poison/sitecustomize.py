"""On PYTHONPATH, makes the JPEG-LS decoder crash or hang its process, as a bad codestream can."""

import ctypes
import os
import threading

import imagecodecs


def _decode(*_, **__):
    if os.environ["POISON"] == "hang":
        threading.Event().wait()
    ctypes.string_at(0)


imagecodecs.jpegls_decode = _decode
