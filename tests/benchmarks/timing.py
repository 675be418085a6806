"""Wall time and peak memory of whole commands, taken in turns."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def cost_of(commands, folder):
    """Commands one after another: their time in all, and the highest peak."""
    seconds = peak = 0
    for command in commands:
        with tempfile.TemporaryFile() as output:
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
            _, status, usage = os.wait4(process.pid, 0)
            seconds += time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                output.seek(0)
                sys.exit(f"{command} exited {process.returncode}:\n{output.read().decode()}")
        peak = max(peak, usage.ru_maxrss * _PEAK_UNIT / 1e6)
    return Cost(seconds, peak)


def medians(sides, repeats):
    """Each side is a list of commands and a folder. Taking turns shares the machine's moods."""
    turns = [[cost_of(*side) for side in sides] for _ in range(repeats)]
    return [
        Cost(*map(statistics.median, zip(*costs, strict=True)))
        for costs in zip(*turns, strict=True)
    ]
