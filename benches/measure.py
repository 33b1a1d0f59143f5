"""Runs a command, and writes its seconds, peak kilobytes and status to a file: measure.py FILE COMMAND...

A process inherits the peak memory of the one that starts it, so that must be a small one.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - started
with open(sys.argv[1], "w") as report:
    print(seconds, usage.ru_maxrss, status, file=report)
