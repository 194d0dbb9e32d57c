import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest

from edgeopt.errors import DataError
from edgeopt.evaluation.tasks.base import Task
from edgeopt.frameworks import tensorflow
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.catalog import LOSSY, choose_passes
from edgeopt.passes.recovery.folding import fold, restore_batch_norm
from edgeopt.passes.recovery.recover import Recovery, apply_lossy
from edgeopt.passes.windows import as_matrices, window_reader
from edgeopt.targets.catalog import get_target
from edgeopt.training.distillation import ends
from edgeopt.training.executor import execute
from tests.graphs import ops
from tests.networks import (
    Net,
    answers,
    damage,
    dataset,
    held_out,
    mobile,
    samples,
    with_data,
    without_data,
)

SWAPS = choose_passes("remove-se,hard-swish-to-relu6")


def test_training_improves_on_reconstruction_and_batch_norm_comes_back(monkeypatch):
    monkeypatch.setattr("edgeopt.passes.recovery.recover._ROUNDS", ((150, 0.01),))
    graph = mobile()
    result, record = apply_lossy(graph, SWAPS, *held_out(with_data(graph, count=200)))
    reconstructed, trained = record.rounds
    assert trained.output_error < 0.8 * reconstructed.output_error
    assert damage(graph, result) < 0.05
    assert ops(result).count("BATCH_NORM") == ops(graph).count("BATCH_NORM")
    assert "se0" in record.passes[0].layers
    assert json.loads(json.dumps(asdict(record)))["steps"] == 150


def test_without_data_it_gives_the_architecture_alone():
    result, record = apply_lossy(mobile(), SWAPS, without_data(), Recovery(None))
    assert {"HARD_SWISH", "LOGISTIC", "MUL"}.isdisjoint(ops(result))
    assert "BATCH_NORM" in ops(result)
    assert (record.steps, record.held_out_samples) == (0, 0)


def test_a_pass_with_nothing_to_do_says_so_and_leaves_the_graph():
    graph = mobile(Op.RELU6)
    result, record = apply_lossy(
        graph, choose_passes("hard-swish-to-relu6,prune-channels"), *held_out(with_data(graph))
    )
    assert result is graph
    assert "found no match" in record.notes[0].message
    assert "already fits" in record.notes[1].message


def test_a_harmless_change_is_not_trained():
    graph = mobile(Op.RELU)
    assert (
        apply_lossy(graph, choose_passes("relu-to-relu6"), *held_out(with_data(graph)))[1].steps
        == 0
    )


def test_a_users_own_pass_is_reconstructed_too():
    graph, swap = mobile(), lossy("own")(rule(Op.HARD_SWISH)(lambda b, n: b.op(Op.RELU, n.input)))
    result, _ = apply_lossy(graph, [swap], *held_out(with_data(graph), seconds=1e-3))
    assert damage(graph, result) < damage(graph, swap(graph, without_data())) / 10


def test_the_time_budget_holds():
    graph = mobile()
    _, record = apply_lossy(graph, SWAPS, *held_out(with_data(graph), seconds=1e-3))
    assert record.steps == 0


def test_a_loss_of_the_users_own_pulls_towards_the_labels(monkeypatch):
    monkeypatch.setattr("edgeopt.passes.recovery.recover._ROUNDS", ((100, 0.05),))
    b = Net()
    graph = b.head(b.full("first", b.x, 16, act=Op.HARD_SWISH), units=2)
    images = samples(graph, 200)
    margins = np.diff(answers(graph, images))[:, 0]
    bias = graph.nodes[-1].bias  # the original draws its line in the wrong place
    graph = graph.substitute({bias: bias.with_data([np.quantile(margins, 0.75), 0])})
    labels = (margins > np.median(margins)).astype(int)
    context = Context(get_target("edgetpu"), dataset(graph, (images, labels)))
    loss = tensorflow().keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    result, _ = apply_lossy(graph, SWAPS, *held_out(context, loss=loss))
    before, after = ((answers(each, images).argmax(1) == labels).mean() for each in (graph, result))
    assert after > before + 0.1
    with pytest.raises(DataError, match="needs labelled data"):
        apply_lossy(graph, SWAPS, *held_out(with_data(graph), loss=loss))


def test_one_sample_is_too_few():
    with pytest.raises(DataError, match="more samples"):
        apply_lossy(mobile(), SWAPS, *held_out(with_data(mobile(), count=1)))


def test_restored_batch_norm_keeps_the_function_and_holds_the_datas_statistics():
    b = Net()
    first = b.full("first", b.x, 5)
    b.layer = "alone"
    x = b.finish(b.concat([first, b.x]), Op.RELU)
    graph = b.head(b.full("last", x, 4))
    context = with_data(graph)
    restored = restore_batch_norm(fold(graph, context), graph, context.data)
    assert damage(graph, restored) < 1e-8
    values = execute(restored, [samples(graph)])
    norms = [node for node in restored.nodes if node.op == Op.BATCH_NORM]
    assert [node.layer for node in norms] == ["first_norm", "alone_norm", "last_norm"]
    for node in norms:
        seen = np.asarray(values[node.input.name])
        np.testing.assert_allclose(node.inputs[3].array, seen.mean((0, 1, 2)), atol=0.05)
        np.testing.assert_allclose(node.inputs[4].array, seen.var((0, 1, 2)), rtol=0.2)


LAYERS = {
    "strided": lambda b, x: b.conv(x, b.weights(4, 3, 2, 6), stride=2),
    "dilated": lambda b, x: b.conv(x, b.weights(4, 3, 3, 6), dilation=2, padding="VALID"),
    "grouped": lambda b, x: b.conv(x, b.weights(4, 3, 3, 3)),
    "depthwise": lambda b, x: b.depthwise(x, b.weights(1, 5, 5, 12), stride=2),
    "transposed": lambda b, x: b.transpose_conv(x, b.weights(4, 3, 3, 6), None, (16, 16), stride=2),
    "dense": lambda b, x: b.dense(x, b.weights(4, 6)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_windows_times_matrices_is_the_layer(kind):
    b = Net()
    graph = b.graph(LAYERS[kind](b, b.full("first", b.x, 6)))
    node, values = graph.nodes[-1], execute(graph, [samples(graph, 2)])
    wanted = np.reshape(values[node.output.name], (-1, node.output.channels))
    read = window_reader(node)(
        [values[node.input.name]], np.tile(np.arange(len(wanted) // 2), (2, 1))
    )
    np.testing.assert_allclose(
        np.hstack(read @ as_matrices(node).swapaxes(-1, -2)), wanted, atol=1e-4
    )


def test_an_ensemble_is_distilled_on_each_members_logits():
    b = Net()
    logits = [b.dense(b.mean(b.x, (1, 2)), b.weights(4, 3)) for _ in range(2)]
    graph = b.graph(b.mul(b.add(*(b.op(Op.SOFTMAX, each) for each in logits)), 0.5))
    assert ends(graph) == {each.name: Op.SOFTMAX for each in logits}


def test_a_mask_moves_with_its_image(rng):
    b = Net(side=32)
    graph = b.graph(b.op(Op.SOFTMAX, b.full("mask", b.x, 2, act=None)))
    images = samples(graph, 4)
    data = dataset(graph, (images, (images[..., 0] > 0).astype("uint8")))
    augment = Task().augmentation(data, labelled=True)
    moved = [augment(data[0], data.target(0), rng) for _ in range(5)]
    assert all(np.array_equal(image[..., 0] > 0, mask) for (image,), mask in moved)
    assert any(not np.array_equal(image, images[0]) for (image,), _ in moved)


def test_the_catalog_draws_each_pass_and_imports_no_tensorflow():
    assert all("becomes" in each.doc and "layers" in each.defaults for each in LOSSY)
    code = "import sys, edgeopt.passes.catalog; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
