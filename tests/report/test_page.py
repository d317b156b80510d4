import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import subjmap
from subjmap.errors import CandidateDiagnostics
from subjmap.report.thumbnails import create_thumbnails

MARKUP = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror='window.ran=1'>&amp;{{7*7}}",
]
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


class Diagonal:
    """Puts row t at (t, t), so a test knows where to point."""

    def embed(self, features, transitions, dims):
        rows = np.arange(len(features), dtype=float)
        return subjmap.Embedded(
            np.column_stack([rows, rows]), revisits=np.array([[1, 2]]), details={"note": MARKUP[1]}
        )


class Unused:
    def fit(self, *_):
        return self

    predict = sample = log_likelihood = plan = fit


def fit_diagonal(observations):
    experience = subjmap.Experience(observations, np.resize(MARKUP, len(observations) - 1))
    stages = dict.fromkeys(["action_model", "density", "planner"], Unused())
    return subjmap.SubjectiveMap(embedding=Diagonal(), **stages, validate=False).fit(
        experience
    ), experience


def compute_brightness(url):
    return np.mean(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.mark.parametrize("recorded", [True, False])
def test_hovering_shows_the_observation_and_markup_stays_text(browser, tmp_path, recorded):
    fitted, experience = fit_diagonal(np.arange(11)[:, None, None] * np.ones((8, 8)))
    fitted.report(path := tmp_path / "map.html", experience if recorded else None)
    page, problems = browser.new_page(viewport={"width": 1200, "height": 1200}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.goto(path.as_uri())

    size = page.locator("#map").bounding_box()["width"]
    for step in (10, 5, 2):
        fraction = 0.08 + 0.084 * step
        page.hover("#map", position={"x": fraction * size, "y": (1 - fraction) * size})
        assert page.inner_text("#step") == str(step)
        assert compute_brightness(page.get_attribute("#thumbnail", "src")) == pytest.approx(
            25.5 * step, abs=2
        )
    before = page.evaluate("canvas.toDataURL()")
    page.hover("#actions tr")
    assert page.evaluate("canvas.toDataURL()") != before

    assert page.locator("#actions th").all_inner_texts() == MARKUP
    assert MARKUP[1] in page.inner_text("#quality")
    assert "steps 1 and 2" in page.inner_text("#revisits")
    assert page.evaluate("window.ran") is None
    assert problems == []


def test_a_long_run_gives_a_small_page(tmp_path):
    fitted, experience = fit_diagonal(np.random.default_rng(0).normal(size=(100_000, 12)))
    fitted.report(path := tmp_path / "map.html", experience)
    assert path.stat().st_size < 2_000_000
    data = json.loads(re.search(r'id="data">(.*?)</script>', path.read_text())[1])
    assert np.diff([sample["step"] for sample in data["samples"]]).max() < 500


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((), "svg"),
        ((360,), "svg"),
        ((1, 50), "svg"),
        ((7, 7, 3), "png"),
        ((3, 20, 20), "png"),
        ((9, 9, 6), "png"),
        ((201, 150, 3), "jpeg"),
    ],
)
def test_any_shape_of_observation_can_be_shown(shape, kind):
    observations = np.random.default_rng(0).normal(size=(3, *shape))
    urls = create_thumbnails(observations.__getitem__, np.arange(3), observations[0].size)
    assert len(set(urls)) == 3
    assert all(url.startswith(f"data:image/{kind}") for url in urls)


def test_refused_fit_writes_a_report_with_the_rejected_states(browser, tmp_path):
    states = np.random.default_rng(0).normal(size=(50, 2))
    candidates = [
        CandidateDiagnostics("first", MARKUP[0], "shape", states, {"error_steps": 2.5}),
        CandidateDiagnostics("second", "no revisits"),
    ]
    subjmap.write_refusal_report(subjmap.NoMapError(MARKUP[1], candidates), tmp_path / "no.html")
    page = browser.new_page()
    page.goto((tmp_path / "no.html").as_uri())
    assert page.inner_text("#advice") == MARKUP[1]
    assert page.locator("h2").all_inner_texts() == [
        "first: failed the shape test",
        "second: found no map",
    ]
    assert page.get_attribute(".scatter path", "d").count("M") == 50
    assert page.evaluate("window.ran") is None


def test_notebook_shows_the_plot_and_escapes_labels():
    html = fit_diagonal(np.arange(11.0)[:, None])[0]._repr_html_()
    assert html.startswith('<img src="data:image/png')
    assert html.count("<") == 3
