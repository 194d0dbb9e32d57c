"""Points lost to the lossy passes, in int8 on the test splits, beside tfmot and plain Keras.

python -m benchmarks.lossy [CASE...] [--seed N]
python -m benchmarks.lossy pair --seeds 0 1 2 3 4

The second form prints what is handed over for each seed, and fails unless every file has its plain
name, fits the cache and is within the budget on the test split. It keeps no result to use again.

Each case runs in a process of its own, so its time includes importing TensorFlow. Results are
kept in --work, so an interrupted run goes on where it stopped.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import edgeopt
from benchmarks.peers import commands
from benchmarks.reference import MODELS, score
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.frameworks import tensorflow
from edgeopt.ir.ops.table import WEIGHTED

SWAPS = {"passes": "remove-se,hard-swish-to-relu6"}
HALVED = {"passes": "prune-channels:ratio=0.5"}
CASES = {
    "swap-v3-small": ("mobilenet_v3_small", SWAPS),
    "swap-v3-large": ("mobilenet_v3_large", SWAPS),
    "swap-b0": ("efficientnet_b0", SWAPS),
    "swap-unet": ("unet", {"passes": "hard-swish-to-relu6"}),
    "prune-v2": ("mobilenet_v2", {"passes": "prune-weights:sparsity=0.7"}),
    "cluster-v2": ("mobilenet_v2", {"passes": "cluster:clusters=16"}),
    "halve-v2": ("mobilenet_v2", HALVED),
    "halve-v3-large": ("mobilenet_v3_large", HALVED),
    # An ensemble takes pixels as this member does, and is scored like it.
    "pair": ("efficientnet_b0", {"optimize": "latency", "max_drop": 1.5}),
    "ensemble": ("efficientnet_b0", {"optimize": "latency", "max_drop": 1.5, "time_budget": 480}),
}
ENSEMBLES = {
    "pair": ("efficientnet_b0", "mobilenet_v3_large"),
    "ensemble": ("mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0"),
}
PEERS = ["tfmot-prune", "tfmot-cluster", "keras-distillation"]


def ensemble(members):
    keras = tensorflow().keras
    pixels, answers = keras.Input((128, 128, 3)), []
    for name in members:
        model, member = MODELS[name], edgeopt.load(MODELS[name].path).to_keras("keras")
        x = keras.layers.Rescaling(1 / model.std, -model.mean / model.std)(pixels)
        answers.append(keras.Model(member.input, member.output, name=name)(x))
    return keras.Model(pixels, keras.layers.Average()(answers), name="ensemble")


def measured(content, model, camera_bytes):
    weights = [node.weights.array for node in read_tflite(content).nodes if node.op in WEIGHTED]
    prediction = edgeopt.analyze(content).report
    return {
        "score": score(content, model, camera_bytes),
        "gzip_kib": len(gzip.compress(content)) / 1024,
        "zeros": 1 - sum(map(np.count_nonzero, weights)) / sum(each.size for each in weights),
        "distinct": max(len(np.unique(each)) for each in weights),
        "maps": prediction["maps"],
        "cache_mib": prediction["memory"]["needed_bytes"] / 2**20,
        "fit": prediction["memory"]["fit"],
        "usb2_ms": prediction["latency_ms"]["usb2"]["estimate"],
    }


def prepared(case, seed):
    name, options = CASES[case]
    model = MODELS[name]
    source = ensemble(ENSEMBLES[case]) if case in ENSEMBLES else model.path
    return model, source, {"data": model.split("train"), "seed": seed, "max_drop": 1.0, **options}


def handed_over(case, seed, work):
    """Prints a row, and says whether the file keeps its promise. Its reports stay in `work`."""
    model, source, options = prepared(case, seed)
    started = time.monotonic()
    result = edgeopt.rewrite(source, verbose=True, **options)
    seconds = time.monotonic() - started
    paths = result.save(work / f"{case}_{seed}", compiler=False)
    (path,) = (each for each in paths if each.suffix == ".tflite")
    content, search = path.read_bytes(), result.report["optimization"]
    after = edgeopt.analyze(content).report
    lost = score(edgeopt.load(source).tflite, model) - score(content, model, camera_bytes=True)
    times = (result.report["before"], after)
    cells = [
        seed,
        path.name,
        after["memory"]["fit"],
        f"{lost:.2f}",
        " to ".join(f"{each['latency_ms']['usb3']['estimate']:.1f}" for each in times),
        search["final_checks"] if search else 1,
        f"{seconds:.0f}",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    is_plain = path.name.endswith("_int8.tflite")
    return is_plain and after["memory"]["fit"] == "yes" and lost <= options["max_drop"]


def over_seeds(case, seeds, work):
    head = "Seed|File|Fits|Lost on test|Predicted usb3 ms|Final checks|s"
    print(f"| {head.replace('|', ' | ')} |\n|" + "---|" * 7, flush=True)
    good = 0
    for seed in seeds:
        flags = [case, "--seeds", str(seed), "--work", str(work), "--child"]
        with (log := work / f"{case}_{seed}.log").open("w") as progress:
            done = subprocess.run(
                [sys.executable, "-m", "benchmarks.lossy", *flags], stderr=progress
            )
        if done.returncode:
            print(f"Seed {seed} failed: see {log}", flush=True)
        good += not done.returncode
    print(f"{case}: handed over, fitting and within the budget in {good} of {len(seeds)} seeds")
    return good == len(seeds)


def by_edgeopt(case, seed):
    model, source, options = prepared(case, seed)
    started, cpu = time.monotonic(), time.process_time()
    result = edgeopt.rewrite(source, **options)
    seconds, cpu, report = time.monotonic() - started, time.process_time() - cpu, result.report
    plain = edgeopt.rewrite(source, data=options["data"], quantize="minmax").tflite
    return {
        **measured(result.tflite, model, camera_bytes=True),
        "seconds": seconds,
        "cpu_seconds": cpu,
        "float": score(edgeopt.load(source).tflite, model),
        "recovered": score(edgeopt.load(result.to_keras()).tflite, model),
        "plain": measured(plain, model, camera_bytes=True),
        "verdict": report["verdict"],
        "record": report["recovery"] or report["optimization"],
        "quantization": report["quantization"],
    }


def by_tfmot(method, ours, work):
    """It trains for as long as our whole rewrite took; the converter's time comes on top."""
    model, stripped, out = MODELS["mobilenet_v2"], work / f"{method}.h5", work / f"{method}.tflite"
    module = [sys.executable, "-m", "benchmarks.peers.toolkit"]
    started = os.times()
    commands.run([*module, method, ours["seconds"], stripped])
    *_, user, system, seconds = np.subtract(os.times(), started)
    commands.run(commands.converter(stripped, out, model.split("train"), model.mean, model.std))
    found = measured(out.read_bytes(), model, camera_bytes=False)
    found |= {"recovered": score(edgeopt.load(stripped).tflite, model)}
    found |= {"seconds": seconds, "cpu_seconds": user + system}
    return {"float": ours["float"], "plain": ours["plain"], **found}


def by_distillation(ours):
    module = [sys.executable, "-m", "benchmarks.peers.distillation", str(ours["float"] - 1), "240"]
    lines = subprocess.run(module, capture_output=True, text=True, check=True).stdout.splitlines()
    curve = [json.loads(line) for line in lines]
    return {"float": ours["float"], **curve[-1], "curve": curve}


def row(case, found):
    cells = [case, f"{found['float']:.2f}", f"{found['float'] - found['recovered']:.2f}"]
    seconds = f"{found['seconds']:.0f} ({found['cpu_seconds']:.0f})"
    if "score" not in found:
        return [*cells, "", seconds, *[""] * 5]
    plain = found["plain"]
    return [
        *cells,
        f"{found['float'] - found['score']:.2f}",
        seconds,
        f"{plain['cache_mib']:.2f} to {found['cache_mib']:.2f}",
        f"{plain['usb2_ms']:.1f} to {found['usb2_ms']:.1f}",
        f"{plain['gzip_kib']:.0f} to {found['gzip_kib']:.0f}",
        f"{found['zeros']:.0%}",
        str(found["distinct"]),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, *PEERS])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--work", type=Path, default=Path("build/lossy"))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    if args.seeds and args.child:
        sys.exit(not handed_over(args.cases[0], args.seeds[0], args.work))
    if args.seeds:
        if not set(args.cases) <= CASES.keys():
            parser.error(f"--seeds goes with cases among {', '.join(CASES)}")
        held = [over_seeds(case, args.seeds, args.work) for case in args.cases]
        sys.exit(not all(held))

    def result(case):
        if (kept := args.work / f"{case}_{args.seed}.json").exists():
            pass
        elif case == "keras-distillation":
            kept.write_text(json.dumps(by_distillation(result("swap-v3-small"))))
        elif case in PEERS:
            method = case.removeprefix("tfmot-")
            kept.write_text(json.dumps(by_tfmot(method, result(f"{method}-v2"), args.work)))
        elif args.child:
            kept.write_text(json.dumps(by_edgeopt(case, args.seed)))
        else:
            flags = ["--seed", args.seed, "--work", args.work, "--child"]
            commands.run([sys.executable, "-m", "benchmarks.lossy", case, *flags])
        return json.loads(kept.read_text())

    head = "Case|Float|Lost, float|Lost, int8|s (CPU s)|Cache MiB|usb2 ms|gzip KiB|Zeros|Values"
    print(f"| {head.replace('|', ' | ')} |\n|" + "---|" * 10)
    for case in args.cases:
        print(f"| {' | '.join(row(case, result(case)))} |", flush=True)


if __name__ == "__main__":
    main()
