import json

import pytest

from edgeopt.analysis.prediction import predict
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lower import lower
from edgeopt.targets.catalog import get_target
from edgeopt.targets.edgetpu.timing import instructions
from tests.predicting import EDGETPU, Net, conv_stack, on_tpu


def usb3(graph):
    return on_tpu(graph).latency_ms["usb3"].estimate


def block(filters=64, side=56, activation=Op.RELU6, excite=False):
    net = Net(side, side, 3)
    x = net.c(net.op(activation, net.c(net.x, filters)), filters)
    if excite:
        x = net.mul(x, net.op(Op.LOGISTIC, net.c(net.mean(x, (1, 2), True), filters, 1)))
    return lower(net.graph(net.mean(x, (1, 2))), get_target("cpu"))


def test_variants_of_one_model_rank_as_they_should():
    plain, swish = usb3(block()), block(activation=Op.HARD_SWISH)
    assert usb3(block(side=28)) < plain < usb3(block(excite=True))
    assert usb3(block(filters=32)) < plain < usb3(block(filters=68))
    assert plain < usb3(lower(swish, EDGETPU)) < usb3(swish)


def test_squeeze_excite_pays_on_the_link_even_for_a_small_map():
    plain, excited = (on_tpu(block(side=4, excite=each)).latency_ms for each in (False, True))
    assert 0.1 < excited["usb2"].estimate - plain["usb2"].estimate < 0.4
    assert 0.01 < excited["usb3"].estimate - plain["usb3"].estimate < 0.06


def test_instructions_with_squeeze_excite_are_those_of_real_compiled_files(shared):
    folder = shared / "compiler-truth" / "squeeze_excite"
    shares = []
    for truth in map(json.loads, (folder / "truth.jsonl").read_text().splitlines()):
        graph = read_tflite((folder / f"{truth['name']}.tflite").read_bytes())
        mapped = (node for i, node in enumerate(graph.nodes) if i not in truth["cpu_op_indices"])
        shares.append(sum(map(instructions, mapped)) / truth["instruction_bytes"])
    assert shares == pytest.approx([1, 1], abs=0.15)


def test_overflowing_the_cache_is_a_cliff():
    assert usb3(conv_stack(452)) - usb3(conv_stack(442)) > 5 * (
        usb3(conv_stack(442)) - usb3(conv_stack(432))
    )


@pytest.mark.parametrize("graph", [conv_stack(452), block(activation=Op.HARD_SWISH)])
def test_parts_and_layers_add_up(graph):
    prediction = on_tpu(graph)
    assert list(prediction.latency_ms) == ["usb2", "usb3", "pcie"]
    assert prediction.latency_ms["usb2"].estimate > prediction.latency_ms["usb3"].estimate
    for link, ms in prediction.latency_ms.items():
        assert 0 < ms.low < ms.estimate < ms.high
        layers = sum(op.latency_ms[link] for op in prediction.ops)
        assert layers == pytest.approx(ms.compute + ms.streaming + ms.cpu, rel=1e-3)
        assert layers + ms.input + ms.output == pytest.approx(ms.estimate, rel=1e-3)


def test_the_cpu_is_measured():
    small, large = (predict(block(side=side), get_target("cpu")) for side in (8, 96))
    assert small.latency_basis == "measured" and small.memory is None and small.maps_and_fits
    assert 0 < small.latency_ms["cpu"].low < large.latency_ms["cpu"].low


def test_a_model_that_cannot_run_here_says_so():
    net = Net(4)
    output = net.opaque("CUSTOM", net.x, shape=(1, 4), custom_code="Mine", custom_options=b"")
    prediction = predict(net.graph(output), get_target("cpu"))
    assert prediction.latency_ms == {} and "not measured" in prediction.notes[0].message
