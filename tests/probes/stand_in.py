"""Builds and steers the stand-in for NVIDIA's library."""

import subprocess
from pathlib import Path

from tests.programs import require

HANG = -1
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED = 3, 4, 9
GPU_IS_LOST, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN = 15, 16, 18, 999
GIB = 2**30


def build(folder, *flags):
    library = folder / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("stand_in_nvml.c")
    compiler = require("cc", "apt-get install gcc")
    subprocess.run([compiler, "-shared", "-fPIC", *flags, "-o", library, source], check=True)
    return library


class Driver:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def set(self, name, value):
        (self.folder / "next").write_text(str(value))
        (self.folder / "next").replace(self.folder / name)

    def is_hanging(self):
        return (self.folder / "hanging").exists()
