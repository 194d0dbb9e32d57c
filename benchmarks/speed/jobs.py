"""The command line of each job that is timed, or None where a job does not fit a model."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.classifiers import float_file
from benchmarks.peers import commands

EDGEOPT = Path(sys.executable).with_name("edgeopt")
OURS = "minmax", "tuned", "analyze", "convert", "eval"
PEERS = "converter", "onnx2tf", "LiteRT"
JOBS = [*PEERS, *(job + way for job in OURS for way in ("", "-api"))]
SLOW_JOBS = ["auto", "qat", "ai-edge-quantizer"]


def command(job, subject, work):
    name = job.removesuffix("-api")
    if name in ("eval", "LiteRT") and not subject.test:
        return None
    if name in (*PEERS, "ai-edge-quantizer"):
        return peer(name, subject, work)
    options = {"preprocess": subject.preprocess}
    match name:
        case "analyze":
            words, call, options = [], "analyze(model).report", {}
        case "convert":
            words, call, options = ["-o", "x.tflite"], "convert(model, 'x.tflite')", {}
        case "eval":
            words, call = ["--data", subject.test], "evaluate(model, data, **options).report"
        case _:
            options |= {"quantize": name, "max_drop": subject.max_drop, "decode": subject.decode}
            words = ["--data", subject.train, "-o", "out"]
            name, call = "rewrite", "rewrite(model, data, **options).save('out')"
    options = {key: value for key, value in options.items() if value}
    if job.endswith("-api"):
        data = subject.test if name == "eval" else subject.train
        given = f"model, data, options = {(str(subject.path), str(data), options)!r}"
        return [sys.executable, "-c", f"import edgeopt; {given}; edgeopt.{call}"]
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    return [EDGEOPT, name, subject.path, *words, *flags]


def peer(name, subject, work):
    reads = {"onnx2tf": [".onnx"]}.get(name, [".h5", ".keras"])
    if subject.path.suffix not in reads:
        return None
    if name == "LiteRT":
        return commands.litert(float_file(subject.path, work), subject.test)
    if name == "onnx2tf":
        return commands.onnx2tf(subject.path, subject.samples(), work)
    np.save(samples := work / "samples.npy", subject.samples())
    if name == "converter":
        return commands.converter_on_samples(subject.path, samples, "x.tflite")
    return commands.quantizer(float_file(subject.path, work), samples, "x.tflite")
