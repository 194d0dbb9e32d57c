import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import edgeopt
from edgeopt.demo import shapes
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.report.drawing import draw_graph
from tests.small_models import classifier, images, quick, too_large

HOSTILE = """</title></svg><script>alert(1)</script>"'><img src=x onerror=alert(1)>{{7*7}}"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


@pytest.fixture(scope="module")
def full(pictures):
    labels = [HOSTILE, *shapes.CLASSES[1:]]
    return edgeopt.rewrite(shapes.MODEL, pictures, labels=labels, quantize="minmax", saliency=2)


def test_the_page_has_every_section_and_fetches_nothing(full):
    page = Page(html := full.to_html())
    sections = "summary graph cache latency accuracy classes confusion saliency sensitivity balance"
    assert set(sections.split()) <= set(page.values("id"))
    assert "Blocker: HARD_SWISH in stem_hard_swish" in page.text
    assert "possibly seen in training" in page.text
    assert all(url.startswith("data:") for url in page.values("src") + page.values("href"))
    assert not re.search(r"https?:|url\(|@import|<script", html)


def test_names_stay_text(full):
    hostile, harmless = (
        Page(edgeopt.analyze(graph).to_html().encode().decode())
        for graph in (classifier(HOSTILE, layer=HOSTILE + "\udc80"), classifier())
    )
    assert [tag for tag, _ in hostile.elements] == [tag for tag, _ in harmless.elements]
    assert HOSTILE in hostile.text
    for html in (
        full.to_html(),
        edgeopt.rewrite(classifier(HOSTILE, HOSTILE), **quick()).to_html(),
    ):
        assert HOSTILE in Page(html).text and not Page(html).values("onerror")


def segmenter():
    b = Builder()
    x = b.conv(b.input((1, 16, 16, 3)), np.eye(3)[:, None, None] * 9)
    return b.graph(b.op(Op.SOFTMAX, x))


def regressor():
    b = Builder()
    return b.graph(b.dense(b.input((1, 5)), np.arange(10).reshape(2, 5)))


@pytest.mark.parametrize("target", ["edgetpu", "cpu", "dpu"])
@pytest.mark.parametrize(
    ("model", "keywords", "expected"),
    [
        (classifier(), {}, "No data was given"),
        (classifier(), quick(), "Agreement with the original"),
        (
            classifier(),
            quick(data=images(1)),
            "It takes 32 samples to judge a model, and there is 1.",
        ),
        (classifier(activation=Op.EXP), quick(), "EXP"),
        (segmenter(), quick(data=(images(), images().argmax(-1)), saliency=1), "Dice of each"),
        (
            regressor(),
            {"data": np.random.default_rng(0).random((20, 5)), "quantize": "minmax", "saliency": 1},
            "not an image",
        ),
    ],
)
def test_every_kind_of_result_has_a_page(model, keywords, expected, target):
    result = edgeopt.rewrite(model, target=target, **keywords)
    for html in (edgeopt.analyze(result, target).to_html(), page := result.to_html()):
        assert not re.search(r"\b(None|nan)\b", Page(html).text)
    assert expected in Page(page).text


def test_streamed_layers_are_drawn():
    page = Page(edgeopt.analyze(too_large()).to_html())
    assert ("rect", "streaming") in [(tag, each.get("class")) for tag, each in page.elements]


def test_no_two_ops_are_drawn_in_one_place():
    b = Builder()
    x = b.input((1, 4, 4, 40))
    for _ in range(12):
        x = b.concat([b.op(Op.TANH, part) for part in b.split(x, 20)])
    drawing = draw_graph(edgeopt.analyze(b.graph(x)).record.prediction)
    places = {(box.x, box.y) for box in drawing.boxes}
    assert len(places) == 12 * 22
    assert all(10 <= x <= drawing.width - 10 and 10 <= y <= drawing.height - 10 for x, y in places)


def in_chromium(html, folder, *more):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium")
    (folder / "page.html").write_text(html, encoding="utf-8")
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking"
    flags += " --no-proxy-server --enable-logging=stderr --window-size=1080,1200"
    own = [f"--user-data-dir={folder}/profile", "--host-resolver-rules=MAP * ~NOTFOUND", *more]
    command = [browser, *flags.split(), *own, (folder / "page.html").as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_long_class_names_clip_no_table(tmp_path):
    labels = [f"{name}_{'adenocarcinoma_' * 12}" for name in shapes.CLASSES]
    html = edgeopt.rewrite(
        shapes.MODEL, shapes.draw(64, 5), labels=labels, quantize="minmax"
    ).to_html()
    html = re.sub("<meta http-equiv[^>]*>", "", html).replace("<details>", "<details open>")
    html += """<script>document.title = [...document.querySelectorAll("#accuracy .scroll")]
        .map(each => each.scrollWidth - each.clientWidth)</script>"""
    clipped = re.search("<title>(.*?)<", in_chromium(html, tmp_path, "--dump-dom").stdout)[1]
    assert set(clipped.split(",")) == {"0"}


def test_chromium_draws_it_without_complaint(full, tmp_path):
    log = in_chromium(full.to_html(), tmp_path, f"--screenshot={tmp_path}/page.png").stderr
    assert "CONSOLE" not in log  # where bad SVG and blocked requests are reported
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))
    for colour in [(0x12, 0x80, 0x7F), (0xC4, 0x30, 0x2B)]:  # ops on the TPU, and blockers
        assert (pixels == colour).all(axis=-1).sum() > 500
