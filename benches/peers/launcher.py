"""Runs `REPORT.json PROGRAM ARGUMENTS...`, and writes what the program used to the report.

Linux starts a program's peak memory at that of the process that spawned it. The harness has held whole inputs, so
this small process stands between them, and must import nothing large.
"""

import json
import os
import sys
import time


def main() -> None:
    report, *line = sys.argv[1:]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(line[0], line, os.environ), 0)
    used = {"wall": time.perf_counter() - started, "cpu": usage.ru_utime + usage.ru_stime}
    with open(report, "w") as file:
        json.dump(used | {"peak_bytes": usage.ru_maxrss * 1024}, file)
    sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
