"""A command's anonymous memory, stage by stage. That leaves out the pages of files, which Linux can drop."""

import json
import re
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import psutil

GB = 2**30
SAMPLE_SECONDS = 0.03
# Finding the children takes long, so it is done after so many samples.
SAMPLES_PER_SEARCH = 30
STAGE_DONE = re.compile(r"([a-z_.]+) +[\d.,]+ s$")


def anonymous_gb(process: psutil.Process) -> float:
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0.0
    return (memory.rss - memory.shared) / GB


def watched_run(start: list[str], *arguments: object, disk: str = ".") -> dict[str, Any]:
    """`run --json` after that start of a command, with these entries added.

    `wall` and `seconds`: of the command, and of each stage. `gb`: in each stage, each process's peak, largest first.
    `total_gb`: the peak of all processes together, the servers included. `disk_gb`: the most that it took of that disk.
    """
    command = [*start, "run", *map(str, arguments), "--json"]
    peaks: dict[int, float] = defaultdict(float)
    gb, errors = {}, []
    free = least_free = shutil.disk_usage(disk).free
    total = 0.0
    began = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def follow_stages() -> None:
        for line in process.stderr:
            errors.append(line)
            if done := STAGE_DONE.match(line.strip()):
                gb[done[1]] = sorted(peaks.copy().values(), reverse=True) or [0.0]
                peaks.clear()

    output = []
    readers = [threading.Thread(target=follow_stages), threading.Thread(target=output.extend, args=[process.stdout])]
    for reader in readers:
        reader.start()
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
        least_free = min(least_free, shutil.disk_usage(disk).free)
        for _ in range(SAMPLES_PER_SEARCH):
            sizes = {member.pid: anonymous_gb(member) for member in family}
            total = max(total, sum(sizes.values()))
            peaks.update({pid: max(peaks[pid], size) for pid, size in sizes.items()})
            if process.poll() is None:
                time.sleep(SAMPLE_SECONDS)
    wall = time.perf_counter() - began
    for reader in readers:
        reader.join()
    if process.returncode:
        sys.exit("".join(errors))
    result = json.loads("".join(output))
    seconds = {stage["name"]: stage["seconds"] for stage in result["stages"] if not stage["cached"]}
    return result | {"wall": wall, "seconds": seconds, "gb": gb, "total_gb": total, "disk_gb": (free - least_free) / GB}
