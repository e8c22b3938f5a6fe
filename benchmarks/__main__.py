"""Time jobs beside their peers, each contender in a fresh process so that its peak memory is its own."""

import argparse
import contextlib
import fnmatch
import importlib
import json
import pkgutil
import platform
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import psutil

import benchmarks

OURS = "doubledescent"


def find_jobs(topics=None):
    """Every job by name, with the module that holds it."""
    topics = topics or [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name[0] != "_"]
    return {
        job.name: (topic, job)
        for topic in topics
        for job in getattr(importlib.import_module(f"benchmarks.{topic}"), "JOBS", [])
    }


def measure_here(topic, name, contender):
    job = find_jobs([topic])[name][1]
    call = (job.ours if contender == OURS else job.peers[contender])()
    times = []
    for _ in range(job.repeats):
        start = time.perf_counter()
        reported = call()
        times.append(reported if type(reported) is float else time.perf_counter() - start)
    print(json.dumps({"seconds": min(times), "megabytes": peak_kilobytes() / 1e3}))


def peak_kilobytes():
    """Of the largest process. Workers that are still alive have reported nothing yet, so Linux is asked about them."""
    unit = 1e3 if sys.platform == "darwin" else 1
    peaks = [resource.getrusage(who).ru_maxrss / unit for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(OSError):
            peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()))
    return max(peaks)


def measure(topic, name, contender):
    command = [sys.executable, "-m", "benchmarks", "--measure", topic, name, contender]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def ratio(peer, ours):
    times = peer["seconds"] / ours["seconds"]
    return format(times, ".1f" if times >= 0.2 else ".1g")


def table_row(topic, job):
    ours = measure(topic, job.name, OURS)
    peers = {peer: measure(topic, job.name, peer) for peer in job.peers}
    described = [
        f"{peer} {found['seconds']:.3g} s, {found['megabytes']:.0f} MB (**{ratio(found, ours)}x**)"
        for peer, found in sorted(peers.items(), key=lambda item: item[1]["seconds"])
    ]
    cells = [f"`{job.name}`", job.description, f"{ours['seconds']:.3g} s, {ours['megabytes']:.0f} MB"]
    return f"| {' | '.join(cells)} | {'; '.join(described) or 'no peer'} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="job names, with * as a wildcard")
    parser.add_argument("--list", action="store_true", help="name the jobs and stop")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_here(*options.measure)
        return
    chosen = [found for name, found in find_jobs().items() if any(fnmatch.fnmatch(name, p) for p in options.patterns)]
    if not chosen:
        parser.error("no job has that name; see --list")
    if options.list:
        print(*(f"{job.name}: {job.description}" for _, job in chosen), sep="\n")
        return
    print(f"{platform.platform()}, Python {platform.python_version()}\n")
    print("| Job | Input | Ours | Peers, fastest first (their time over ours) |\n|---|---|---|---|")
    for topic, job in chosen:
        print(table_row(topic, job), flush=True)


if __name__ == "__main__":
    main()
