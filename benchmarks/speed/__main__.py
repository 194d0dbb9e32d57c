"""Whole processes side by side: seconds and peak memory, for edgeopt and its peers.

python -m benchmarks.speed [MODEL...] [--jobs NAME...] [--repeats N] [--work FOLDER]

A model is the name of a reference model, of a detector, or of an untrained one that nothing was
tuned on; or the Keras or ONNX file of an ImageNet classifier. It needs GNU time, and for onnx2tf
ONNX2TF_PYTHON. Runs are kept in --work, and only missing ones are timed. The median counts.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import commands
from benchmarks.speed.jobs import JOBS, SLOW_JOBS, command
from benchmarks.speed.subjects import NAMES, subject


def timed(arguments, work):
    """Seconds and peak MB. A missed budget exits with 1, and is a finished job all the same."""
    options = {"cwd": work, "env": commands.environment(arguments), "capture_output": True}
    started = time.perf_counter()
    # GNU time starts the job: a child of this process would count this one's memory as its own.
    done = subprocess.run(["time", "-qf", "%M", *map(str, arguments)], **options)
    seconds = time.perf_counter() - started
    if done.returncode > ("rewrite" in arguments) or b"Traceback" in done.stderr:
        print((done.stdout + done.stderr)[-600:].decode(errors="replace"), file=sys.stderr)
        return None
    return seconds, int(done.stderr.split()[-1]) / 1024


def cell(name, job, repeats, work):
    kept = work / f"{Path(name).name}_{job}.json"
    runs = json.loads(kept.read_text()) if kept.exists() else []
    while len(runs) < repeats:
        if not (arguments := command(job, subject(name, work), work)):
            return ""
        if not (run := timed(arguments, work)):
            return "failed"
        kept.write_text(json.dumps(runs := [*runs, run]))
    return "{:.2f} s, {:.0f} MB".format(*np.median(runs, axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, *SLOW_JOBS], default=JOBS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=Path, default=Path("build/speed"))
    args = parser.parse_args()
    (work := args.work.resolve()).mkdir(parents=True, exist_ok=True)
    print("| Model | " + " | ".join(args.jobs) + " |\n|" + "---|" * (len(args.jobs) + 1))
    for name in args.models:
        cells = [cell(name, job, args.repeats, work) for job in args.jobs]
        print(f"| {Path(name).name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
