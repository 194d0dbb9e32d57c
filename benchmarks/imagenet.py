"""ImageNet classifiers in int8: edgeopt's methods beside four other quantizers.

python -m benchmarks.imagenet MODEL... --work FOLDER [--twins FOLDER] [--seeds N]
    [--methods NAME...] [--target NAME] [--time-budget SECONDS] [--peers NAME...]

A model is a Keras or ONNX file. Peers that read ONNX get a Keras model's twin: the ONNX file of
the same stem in --twins. Each file is compared with the float model that it was made from.
edgeopt is given the folder of 500 unlabelled photos, and a peer 200 of them, decoded;
ai-edge-quantizer also starts from the converter's float file. Set QUANTIZER_PYTHON and NNCF_PYTHON
to the Pythons of environments with ai-edge-quantizer, and with nncf, onnx and onnxruntime.

Results are kept in --work, and only missing ones are measured. The table has all that are there.
"""

import argparse
import json
import shutil
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

import edgeopt
from benchmarks import classifiers
from benchmarks.peers import commands
from benchmarks.peers.liberties import liberties

METHODS = ("minmax", "tuned", "auto", "qat")
# Each one's command, and the kind of file that it reads.
PEERS = {
    "converter": (commands.converter_on_samples, ".keras"),
    "ai-edge-quantizer": (commands.quantizer, ".tflite"),
    "onnxruntime": (commands.runtime, ".onnx"),
    "nncf": (commands.compression, ".onnx"),
}
HEADINGS = (
    *("Model", "Tool", "Answers kept", "Top-1 lost", "s", "CPU s", "Predicted to map whole"),
    *("Verdict", "Method kept", "Predicted latency over minmax", "What the Edge TPU could not do"),
)


def float_answers(model, work):
    if not (file := work / f"{model.name}.answers.npy").exists():
        np.save(file, classifiers.answers(classifiers.float_file(model, work)))
    return np.load(file)


def judged(file, model, work, camera_bytes=False):
    said = classifiers.answers(file, camera_bytes)
    kept, lost = classifiers.kept_and_lost(said, float_answers(model, work))
    return {"kept": kept, "lost": lost}


def with_edgeopt(method, model, seed, folder, args):
    command = classifiers.rewrite(method, model, seed, folder) + flags(args)
    file, seconds, cpu = classifiers.run(command, folder, classifiers.REWRITTEN)
    if not file:
        return None
    report = json.loads((folder / "report.json").read_text())
    return judged(file, model, args.work, report["preprocessing"]["folded"]) | {
        "seconds": seconds,
        "cpu_seconds": cpu,
        "maps": report["after"]["maps"],
        "verdict": report["verdict"],
        "method": report["quantization"]["method"],
        "latency_ms": {link: ms["estimate"] for link, ms in report["after"]["latency_ms"].items()},
    }


def with_peer(peer, model, seed, folder, args):
    make, reads = PEERS[peer]
    if reads == ".onnx" and model.suffix != reads:
        model = args.twins / f"{model.stem}.onnx"
    source = classifiers.float_file(model, args.work) if reads == ".tflite" else model
    samples = folder / "samples.npy"
    np.save(samples, classifiers.inputs(classifiers.drawn(seed), model))
    name = "int8.onnx" if reads == ".onnx" else "int8.tflite"
    file, seconds, cpu = classifiers.run(make(source, samples, folder / name), folder, name)
    samples.unlink()
    if not file:
        return None
    return judged(file, model, args.work) | {
        "seconds": seconds,
        "cpu_seconds": cpu,
        "maps": None if reads == ".onnx" else edgeopt.analyze(file).report["maps"],
        "liberties": liberties(file),
    }


def flags(args):
    chosen = {"--target": args.target, "--time-budget": args.time_budget}
    return [word for flag, value in chosen.items() if value for word in (flag, value)]


def rows(model, args):
    """Each row's title, how it is measured, and the title of the row that sets its latency."""
    suffix = "".join(f" {word}" for word in flags(args))
    # The others' latency is stated over that of minmax, so it is always measured with them.
    for method in dict.fromkeys(["minmax", *args.methods] if args.methods else []):
        yield f"edgeopt {method}{suffix}", with_edgeopt, method, f"edgeopt minmax{suffix}"
    for peer in args.peers:
        if model.suffix != ".onnx" or PEERS[peer][1] == ".onnx":
            yield peer, with_peer, peer, None


def measure(args):
    for seed, model in product(range(args.seeds), args.models):
        for title, make, tool, baseline in rows(model, args):
            folder = args.work / f"{model.name} {title} {seed}".replace(" ", "_")
            if (saved := Path(f"{folder}.json")).exists():
                continue
            shutil.rmtree(folder, ignore_errors=True)  # what an interrupted run left
            folder.mkdir(parents=True)
            if result := make(tool, model, seed, folder, args):
                row = {"model": model.name, "title": title, "tool": tool, "baseline": baseline}
                saved.write_text(json.dumps(row | {"seed": seed} | result))
            outcome = f"{result['kept']:.1f}" if result else "failed"
            print(f"{model.name}, {title}, seed {seed}: {outcome}", file=sys.stderr, flush=True)


def slowdown(result, baselines):
    """On the worst link."""
    base = next((each["latency_ms"] for each in baselines if each["seed"] == result["seed"]), {})
    ratios = [result["latency_ms"][link] / ms for link, ms in base.items()]
    return f"{max(ratios):.2f}" if ratios else ""


def in_words(found):
    counts = (", ".join(f"{n} {op}" for op, n in ops.items()) for ops in found.values())
    return "; ".join(f"{kind}: {ops}" for kind, ops in zip(found, counts))


def cells(results, baselines):
    """A value for each seed, or one where words are the same for all. Times are medians."""

    def for_seeds(describe):
        words = [describe(each) for each in results]
        return words[0] if len(set(words)) == 1 else ", ".join(words)

    for figure in ("kept", "lost"):
        yield ", ".join(f"{each[figure]:.1f}" for each in results)
    for clock in ("seconds", "cpu_seconds"):
        yield f"{np.median([each[clock] for each in results]):.0f}"
    yield for_seeds(lambda each: {True: "yes", False: "no", None: "no TFLite file"}[each["maps"]])
    yield for_seeds(lambda each: each.get("verdict", ""))
    yield for_seeds(lambda each: each.get("method", ""))
    yield for_seeds(lambda each: slowdown(each, baselines))
    yield for_seeds(lambda each: in_words(each.get("liberties", {})))


def print_table(args):
    results = [json.loads(file.read_text()) for file in args.work.glob("*.json")]
    order = [*METHODS, *PEERS]
    results.sort(key=lambda each: (order.index(each["tool"]), each["title"], each["seed"]))
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    for model in args.models:
        by_title = defaultdict(list)
        for each in results:
            if each["model"] == model.name and each["seed"] < args.seeds:
                by_title[each["title"]].append(each)
        for title, row in by_title.items():
            figures = cells(row, by_title.get(row[0]["baseline"], []))
            print(f"| {model.stem} | {title} | {' | '.join(figures)} |")


def absolute(text):
    return Path(text).resolve()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=absolute)
    parser.add_argument("--work", type=absolute, required=True)
    parser.add_argument("--twins", type=absolute, default=".")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--target")
    parser.add_argument("--time-budget")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    args = parser.parse_args()
    measure(args)
    print_table(args)


if __name__ == "__main__":
    main()
