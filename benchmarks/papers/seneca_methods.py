"""SENECA's comparison of calibration alone, fast finetuning and QAT, in the DPU's arithmetic."""

import time

from common import heading, rewritten, row, segmentation_parser


def main(arguments):
    heading("", "`--quantize`", "Result kept", "Dice", "Points lost", "95% interval", "Seconds")
    for method in arguments.methods:
        started = time.monotonic()
        options = {"quantize": method, "time_budget": arguments.seconds}
        report = rewritten(arguments, target="dpu", **options).report
        accuracy = report["accuracy"]
        row(
            method,
            report["quantization"]["method"],
            f"{accuracy['candidate']['score']:.2f}",
            f"{accuracy['drop']:.2f}",
            "{:.2f} to {:.2f}".format(*accuracy["interval"]),
            f"{time.monotonic() - started:.0f}",
        )


if __name__ == "__main__":
    parser = segmentation_parser(__doc__)
    parser.add_argument("methods", nargs="*", default=["minmax", "tuned", "qat"])
    parser.add_argument("--seconds", type=float, default=45, help="of training, for each method")
    main(parser.parse_args())
