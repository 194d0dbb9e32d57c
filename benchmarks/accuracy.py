"""Points lost in int8 on the test splits, for each rung and each peer, over calibration draws.

python -m benchmarks.accuracy [--models NAME...] [--methods NAME...] [--seeds N]

Results are kept in --work, so an interrupted run goes on where it stopped.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import numpy as np

import edgeopt
from benchmarks.peers import commands
from benchmarks.reference import MODELS, random_draw, score

METHODS = ["converter", "ai-edge-quantizer", "minmax", "tuned", "auto"]
SLOW_METHODS = ["qat", "synthetic"]


def float_file(name, work):
    if not (path := work / f"{name}_float.tflite").exists():
        commands.run(commands.converter(MODELS[name].path, path))
    return path


@cache
def float_score(name, work):
    return score(float_file(name, work).read_bytes(), MODELS[name])


def by_peer(name, method, seed, seeds, work):
    model, out = MODELS[name], work / f"{name}_{method}_{{seed}}.tflite"
    file, train = Path(str(out).format(seed=seed)), model.split("train")
    if method == "ai-edge-quantizer":
        samples = (random_draw(train, model.side, seed) - model.mean) / model.std
        np.save(work / "samples.npy", samples.astype(np.float32))
        commands.run(commands.quantizer(float_file(name, work), work / "samples.npy", file))
    elif not file.exists():
        commands.run(commands.converter(model.path, out, train, model.mean, model.std, seeds))
    return {"score": score(file.read_bytes(), model)}


def by_edgeopt(name, method, seed, seconds, target):
    model, started = MODELS[name], time.monotonic()
    options = {"data": model.split("train"), "quantize": method}
    if method == "synthetic":
        options = {"data": method, "preprocess": f"mean={model.mean},std={model.std}"}
    result = edgeopt.rewrite(model.path, target=target, seed=seed, time_budget=seconds, **options)
    report = result.report
    return {
        "seconds": time.monotonic() - started,
        "score": score(result.tflite, model, camera_bytes=True),
        "maps": report["after"]["maps"],
        "verdict": report["verdict"],
        "quantization": report["quantization"],
        "output_error": (report["accuracy"] or {}).get("output_error"),
    }


def summary(rows):
    lost = [row["lost"] for row in rows]
    text = f"{np.mean(lost):.2f} (worst {max(lost):.2f})"
    if "verdict" in rows[0]:
        text += f", {sum(row['verdict'] == 'missed' for row in rows)} rejected"
        text += f", {max(row['seconds'] for row in rows):.0f} s"
        text += "" if all(row["maps"] for row in rows) else ", not all on the device"
    if errors := [row["output_error"] for row in rows if row.get("output_error")]:
        text += f", output error {np.mean(errors):.2g}"
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--methods", nargs="+", choices=METHODS + SLOW_METHODS, default=METHODS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--time-budget", type=float, default=240)
    parser.add_argument("--target", default="edgetpu")
    parser.add_argument("--work", type=Path, default=Path("build/accuracy"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    seeds, suffix = range(args.seeds), "" if args.target == "edgetpu" else f"_{args.target}"

    def measured(name, method, seed):
        if not (kept := args.work / f"{name}_{method}_{seed}{suffix}.json").exists():
            if method in METHODS[:2]:
                row = by_peer(name, method, seed, seeds, args.work)
            else:
                row = by_edgeopt(name, method, seed, args.time_budget, args.target)
            kept.write_text(
                json.dumps({**row, "lost": float_score(name, args.work) - row["score"]})
            )
        return json.loads(kept.read_text())

    print("| Model | " + " | ".join(args.methods) + " |\n|" + "---|" * (len(args.methods) + 1))
    for name in args.models:
        cells = [summary([measured(name, m, seed) for seed in seeds]) for m in args.methods]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
