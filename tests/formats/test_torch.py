"""Live modules and PyTorch's files. These need torch, which edgeopt does not."""

import shlex
import warnings

import numpy as np
import pytest

import edgeopt
from edgeopt.data.load import open_data
from tests.pipeline.colours import accuracy, draw, outputs

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SHAPE = (1, 3, 8, 8)
PIXELS, LABELS = draw(300)
INPUTS = torch.tensor(edgeopt.Preprocess.parse("torch").apply(PIXELS)).permute(0, 3, 1, 2)


def network():
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish(), nn.Dropout(0.1)
    return nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


@pytest.fixture(scope="module")
def trained():
    module = network()
    for _ in range(80):
        module.zero_grad()
        nn.functional.cross_entropy(module(INPUTS), torch.tensor(LABELS)).backward()
        for each in module.parameters():
            each.data -= 0.5 * each.grad
    return module.eval()


def assert_computes(model, module, **loading):
    found = outputs(edgeopt.convert(model, **loading).tflite, INPUTS[:4].contiguous().numpy())
    np.testing.assert_allclose(found, module(INPUTS[:4]).detach().numpy(), atol=1e-4)


@pytest.mark.parametrize("shape", [SHAPE, SHAPE[1:], (None, 3, 8, 8), {"input": SHAPE}, [SHAPE]])
def test_a_module_is_converted(trained, shape):
    assert_computes(trained, trained, input_shape=shape)


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.jit.script])
def test_a_wrapped_module_is_converted(trained, wrap):
    assert_computes(wrap(trained), trained, input_shape=SHAPE)


def test_a_module_and_its_loader_give_a_file_for_camera_bytes(trained):
    samples = torch.utils.data.TensorDataset(INPUTS, torch.tensor(LABELS))
    for data in (
        torch.utils.data.DataLoader(samples, 27),
        samples,
        INPUTS.clone().requires_grad_(),
    ):
        result = edgeopt.rewrite(trained, data, input_shape=SHAPE)
        assert (result.report["preprocessing"]["option"], accuracy(result)) == ("torch", 100)
    report = edgeopt.evaluate(result, samples, trained, input_shape=SHAPE).report
    assert report["accuracy"]["agreement"] == 100
    assert edgeopt.analyze([trained, result], input_shape=SHAPE).report["models"][1][
        "maps_and_fits"
    ]


def test_tensors_of_bfloat16_are_data(trained):
    samples = INPUTS.bfloat16(), torch.tensor(LABELS)
    assert edgeopt.evaluate(trained, samples, input_shape=SHAPE).report["scores"]["score"] == 100


def test_its_batch_norm_shows_the_scaling_unless_it_was_frozen(trained):
    result = edgeopt.rewrite(trained, PIXELS, input_shape=SHAPE)
    assert "BatchNorm" in result.report["preprocessing"]["reason"] and accuracy(result) == 100
    frozen = network()
    frozen.load_state_dict(trained.state_dict())
    with pytest.raises(edgeopt.DataError, match="frozen"):
        edgeopt.rewrite(frozen.requires_grad_(False), PIXELS, input_shape=SHAPE)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, image):
        self.calls += 1
        return self.function(image)


def test_the_module_is_left_as_it_was():
    module = Function(network())
    module.function[3].eval()
    before = {name: each.clone() for name, each in module.state_dict().items()}
    modes, seed = [each.training for each in module.modules()], torch.get_rng_state()
    with warnings.catch_warnings(action="error"):
        edgeopt.load(module, input_shape=SHAPE)
    assert [each.training for each in module.modules()] == modes
    assert all(torch.equal(each, before[name]) for name, each in module.state_dict().items())
    assert torch.equal(seed, torch.get_rng_state())


def test_inputs_and_outputs_have_the_modules_names():
    class Pair(nn.Module):
        def forward(self, left, right, unused=None):
            return {"sum": left + right, "gap": left - right}

    report = edgeopt.load(Pair(), input_shape={"right": (1, 5), "left": (5,)}).report
    found = [(each["name"], each["shape"]) for each in (*report["inputs"], *report["outputs"])]
    assert found == [(name, [1, 5]) for name in ("left", "right", "sum", "gap")]


def test_a_branch_on_shapes_is_read():
    module = Function(lambda x: x.relu() if x.shape[1] == 3 else x)
    assert_computes(module, module, input_shape=SHAPE)


@pytest.mark.parametrize(
    ("module", "shape", "message"),
    [
        (network(), None, r"input_shape=\(1, 3, 224, 224\)"),
        (network(), (8, 8, 3), "does not run on .*channels first"),
        (network(), (4, 3, 8, 8), "batch of 4"),
        (network(), {"image": SHAPE}, "'input'"),
        (Function(lambda x: x / 255 if x.max() > 1 else x + 0), SHAPE, "depends on the input's"),
        (Function(lambda x: x / x.max().item()), SHAPE, "depends on the input's"),
        (Function(lambda x: torch.fft.fft(x).real), SHAPE, "cannot export.*fft"),
    ],
)
def test_what_cannot_be_read_says_why(module, shape, message):
    with pytest.raises(edgeopt.ModelError, match=message):
        edgeopt.load(module, input_shape=shape)


def legacy(saved, path):
    torch.save(saved, path, _use_new_zipfile_serialization=False)


SAVES = {
    "whole": torch.save,
    "whole, legacy": legacy,
    "in a checkpoint": lambda module, path: torch.save({"epoch": 3, "net": module}, path),
    "weights": lambda module, path: torch.save(module.state_dict(), path),
    "weights, legacy": lambda module, path: legacy(module.state_dict(), path),
    "weights in a checkpoint": lambda m, path: torch.save({"state_dict": m.state_dict()}, path),
    "scripted": lambda module, path: torch.jit.script(module).save(path),
    "traced": lambda module, path: torch.jit.trace(module, INPUTS[:1]).save(path),
}


@pytest.mark.parametrize("way", SAVES)
def test_the_line_that_a_file_gets_exports_it(trained, tmp_path, way):
    path = tmp_path / "it's mine.bin"
    SAVES[way](trained, path)
    with pytest.raises(edgeopt.ModelError, match="PyTorch") as refusal:
        edgeopt.load(path, input_shape=SHAPE)
    line = str(refusal.value).splitlines()[-1].strip()
    if way.startswith("weights"):
        exec(line, {"torch": torch, "model": network()})
    else:
        python, flag, code = shlex.split(line)
        assert (python, flag) == ("python", "-c")
        exec(code, {})
    assert_computes(path.with_suffix(".onnx"), trained)


@pytest.mark.parametrize("key", [None, "model", "state_dict"])
def test_a_part_of_the_module_is_not_taken_for_a_checkpoints_key(tmp_path, key):
    model = nn.Sequential()
    model.net = network()
    torch.save({key: model.state_dict()} if key else model.state_dict(), tmp_path / "w.pth")
    with pytest.raises(edgeopt.ModelError) as refusal:
        edgeopt.load(tmp_path / "w.pth", input_shape=SHAPE)
    exec(str(refusal.value).splitlines()[-1].strip(), {"torch": torch, "model": model})
    assert_computes(tmp_path / "w.onnx", model)


@pytest.mark.parametrize(
    ("classes", "renumber", "is_named"),
    [
        (["red", "green", "blue", "grey"], None, True),
        (["red", "green", "blue", "grey"], lambda label: 3 - label, False),
        (["red", "green", "blue"], None, False),
        (["0", "1", "10", "2"], None, False),
    ],
)
def test_a_data_sets_names_count_where_they_are_surely_its_labels(classes, renumber, is_named):
    folder = torch.utils.data.TensorDataset(INPUTS, torch.tensor(LABELS))
    folder.classes, folder.target_transform = classes, renumber  # as an ImageFolder has them
    loader = torch.utils.data.DataLoader(torch.utils.data.Subset(folder, range(100)), 27)
    data = open_data(loader, [SHAPE], [(1, 4)])
    assert list(data.classes) == (classes if is_named else ["0", "1", "2", "3"])
    assert data.labels.tolist() == LABELS[:100].tolist()
