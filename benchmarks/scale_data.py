"""Time and peak memory as the data grows, and what measuring costs beyond inference.

python benchmarks/scale_data.py [COUNT...]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from edgeopt.data.load import open_data
from edgeopt.data.split import split
from edgeopt.evaluation.fidelity import assess, compare
from edgeopt.evaluation.recording import Recording
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.runtime.litert import Runner

CLASSES = 10


def timed(work):
    """The result, and the processor seconds of all threads."""
    start = time.process_time()
    return work(), time.process_time() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def write_images(root, count):
    """160x160 JPEGs in class folders. Each class links to one file, which spares the disk."""
    rng = np.random.default_rng(0)
    for label in range(CLASSES):
        folder = root / f"class_{label}"
        folder.mkdir()
        noise = Image.fromarray(rng.integers(0, 256, (20, 20, 3), np.uint8))
        noise.resize((160, 160)).save(folder / "0.jpg")
        for number in range(1, count // CLASSES):
            (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")


def measure_folder(root):
    """With a model of next to no cost, so that the data's own cost shows."""
    b = Builder()
    logits = b.dense(b.mean(b.input((1, 128, 128, 3)), (1, 2)), np.ones((CLASSES, 3)))
    graph = b.graph(b.op(Op.SOFTMAX, logits))
    data, opening = timed(lambda: open_data(root, [(1, 128, 128, 3)], [(1, CLASSES)]))

    def read_parts():
        parts = split(data)
        return sum(1 for part in (parts.calibration, parts.validation, parts.test) for _ in part)

    _, drawing = timed(read_parts)
    rewrite_peak = peak_megabytes()
    _, scoring = timed(lambda: assess(Recording(graph, data)))
    return (
        f"| {len(data):,} | {opening:.2f} s | {drawing:.2f} s | {rewrite_peak:.0f} MB "
        f"| {scoring:.1f} s | {peak_megabytes():.0f} MB |"
    )


def measure_masks():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (500, 24, 24), np.uint8).repeat(8, 1).repeat(8, 2)
    b = Builder()
    centres = np.array([32, 96, 160, 224])
    logits = b.conv(
        b.input((1, 192, 192, 1)), centres.reshape(4, 1, 1, 1) / 200, -(centres**2) / 400
    )
    graph = b.graph(b.op(Op.SOFTMAX, logits))
    data = open_data((images, images // 64), [(1, 192, 192, 1)], [(1, 192, 192, 4)])
    runner = Runner(graph)
    for position in range(len(data)):  # decoded once, as they are by the time of a comparison
        data[position], data.target(position)
    _, inference = timed(lambda: sum(1 for _ in runner.map(data)))
    reference, recording = timed(lambda: Recording(graph, data))
    _, comparing = timed(lambda: compare(reference, runner))
    return (
        f"500 masks of 192x192x4, beyond inference: {recording - inference:.2f} s to record "
        f"the original, {comparing - inference:.2f} s to compare a candidate"
    )


def in_fresh_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[1000, 10_000, 50_000])
    counts = parser.parse_args().counts
    print("| Images | Open | Draw and decode the parts | Peak | Score every image | Peak |")
    print("|---|---|---|---|---|---|")
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder), count)
            print(in_fresh_process(measure_folder, folder), flush=True)
    print(in_fresh_process(measure_masks))
