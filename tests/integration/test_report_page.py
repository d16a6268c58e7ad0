"""`report.html`, opened from disk in headless Chromium."""

import pickle
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from playwright.sync_api import expect

from replay.core.channels import Channel
from replay.report import page_data
from replay.report.model import Cause, Contact, Drift, Report
from replay.report.writing import write_report
from tests.helpers import run_python
from tests.support.browser import names, plotted
from tests.support.reports import MARKUP, TOOL, report_of, result_of, synthetic_report


def sort_by(page, title):
    page.locator("th").get_by_role("button", name=title).click()


@pytest.mark.slow
def test_sorting_filtering_paging_and_opening(visit):
    report = synthetic_report(30, steps=20)
    report.episodes.append(result_of(30, "unreadable"))
    report.causes = [Cause(kind="scale", message="Too small.", episodes=["demo_3", "demo_13"])]
    page = visit(report)
    assert names(page)[:5] == ["demo_30", "demo_23", "demo_13", "demo_3", "demo_29"]
    sort_by(page, "End effector")
    assert names(page)[:2] == ["demo_29", "demo_28"]
    sort_by(page, "End effector")
    assert names(page)[:2] == ["demo_0", "demo_1"]  # and not the one that has no error
    sort_by(page, "Episode")
    page.click("#later")
    assert names(page) == [f"demo_{position}" for position in range(12, 24)]

    page.get_by_role("link", name="demo_20").click()
    expect(page.locator("#episode h2")).to_have_text("demo_20 reproduced")
    assert plotted(page)[0]["Open loop"]["y"][-1] == pytest.approx(1.2, rel=1e-3)
    page.click("#after")
    expect(page.locator("#episode h2")).to_contain_text("demo_21")
    page.uncheck("#logarithmic")
    assert plotted(page)[0]["Open loop"]["y"][0] == 0

    page.click("[data-verdict=mismatched]")
    assert names(page) == ["demo_3", "demo_13", "demo_23"]
    page.fill("#search", "EPISODE 2")
    assert names(page) == ["demo_23"]
    page.fill("#search", "nothing like it")
    assert (names(page), page.is_visible("#episode")) == ([], False)
    page.get_by_role("button", name="Show the 2 episodes").click()
    assert names(page) == ["demo_3", "demo_13"]
    expect(page.locator("#facts")).to_contain_text("Too small.")
    page.click("#clear")
    expect(page.locator("#range")).to_have_text("1 to 12 of 31")


@pytest.mark.slow
def test_every_text_is_shown_and_stays_text(visit):
    used = []

    def text(label):
        used.append(f"{label} {MARKUP}")
        return used[-1]

    episode = result_of(
        0,
        "mismatched",
        {Channel(TOOL.kind, text("part")): np.arange(5.0)},
        contact=Contact(step=1, between=(text("first"), text("second"))),
        drift=Drift(message=text("drift"), nudge_diverges_as_far=True, mujoco_is_likely=False),
        **{name: text(name) for name in ("id", "reason", "task")},
        **{name: [text(name)] for name in ("assumed", "unchecked", "warnings")},
    )
    cause = Cause(
        episodes=[episode.id],
        tied_with=[text("tie")],
        **{name: text(name) for name in ("kind", "message", "proof", "runner_up", "remedy")},
    )
    page = visit(report_of([episode], causes=[cause], notes=[text("note")], path=text("path")))
    plotted(page)
    body = page.inner_text("body")
    assert [own for own in used if own not in body] == []
    assert page.locator("img, u").count() == 0
    assert page.evaluate("window.ran") is None

    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


@pytest.mark.parametrize("video", ["videos/0 #1?%.mp4", "replay-out/videos/a:b.mp4"])
@pytest.mark.slow
def test_a_video_plays_after_its_folder_has_moved_with_the_page(visit, video):
    file = Path("run", video)
    file.parent.mkdir(parents=True)
    imageio.mimwrite("clip.mp4", np.zeros((4, 32, 48, 3), np.uint8), fps=4)
    Path("clip.mp4").rename(file)
    episodes = [
        result_of(0, "mismatched", video=str(file)),
        result_of(1, "drifted", video="gone.mp4"),
    ]
    write_report(report_of(episodes), Path("run/replay-out/report.json"))
    Path("run/replay-out").rename("moved")
    page = visit(folder="moved")
    page.wait_for_function("() => document.querySelector('video').videoWidth === 48")
    page.click("#after")
    expect(page.locator("#video")).to_contain_text("cannot be played")


def shown(page):
    """The position in the address, and the name of the episode that is open."""
    return page.url.partition("#")[2], page.locator("#episode h2 bdi").inner_text()


def test_the_address_names_the_episode_that_is_shown(visit):
    page = visit(synthetic_report(30, steps=5), address="#20")
    assert shown(page) == ("20", "demo_20")
    page.click("[data-verdict=mismatched]")
    assert shown(page) == ("23", "demo_23")
    page.click("#clear")
    page.fill("#search", "demo_1")  # which ten worse episodes begin with
    assert (names(page)[0], shown(page)) == ("demo_1", ("1", "demo_1"))
    page.get_by_role("link", name="demo_13").click()
    assert shown(page) == ("13", "demo_13")
    page.go_back()
    expect(page.locator("#episode h2")).to_contain_text("demo_1 ")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#link")
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()").endswith("/out/report.html#1")


def test_a_link_to_an_absent_episode_says_so(visit):
    page = visit(synthetic_report(3, steps=5), address="#7")
    expect(page.locator("#absent")).to_contain_text("episode 7, which is not in this report")
    assert not page.is_visible("#episode")
    page.get_by_role("link", name="demo_1").click()
    assert (page.is_visible("#absent"), shown(page)) == (False, ("1", "demo_1"))


def test_the_keyboard_steps_through_episodes(visit):
    page = visit(synthetic_report(3, steps=5))
    page.focus("#after")
    for position in (1, 0):
        page.keyboard.press("Enter")
        assert shown(page) == (str(position), f"demo_{position}")


def test_with_two_arms_a_charts_median_is_that_of_its_curve(visit):
    left, right = np.full((2, 30), 0.01)
    left[1:12], right[12:23] = 7, 7  # so each arm's own median is 0.01
    errors = {Channel(TOOL.kind, "left"): left, Channel(TOOL.kind, "right"): right}
    page = visit(report_of([result_of(0, "drifted", errors)]))
    assert np.median(plotted(page)[0]["Open loop"]["y"]) == pytest.approx(7, rel=1e-2)
    expect(page.locator("#charts figure").first).to_contain_text("median 7,")


def test_a_stored_report_makes_a_page_without_curves(visit):
    written = synthetic_report(2)
    stored = Report.model_validate_json(written.model_dump_json())
    assert stored == written
    page = visit(stored, address="#0")
    expect(page.locator("#episode h2")).to_contain_text("demo_0")
    expect(page.locator("#errors")).to_contain_text("no curves")
    expect(page.locator("#charts figure").first).to_contain_text("median 0.251, largest 1 mm")
    assert Path("out/report.html").stat().st_size < 100_000


@pytest.mark.parametrize("verdicts", [[], ["unverifiable"]])
def test_a_page_with_nothing_verified_says_so(visit, verdicts):
    page = visit(report_of([result_of(0, verdict) for verdict in verdicts]))
    expect(page.locator("h1")).to_contain_text("was not checked" if verdicts else "0 of the 0")


@pytest.mark.slow
def test_a_large_page_thins_its_curves_then_drops_them_and_keeps_peaks(visit, monkeypatch):
    monkeypatch.setattr(page_data, "_DETAILED_EPISODES", 1)
    monkeypatch.setattr(page_data, "_MAX_CURVE_BYTES", 480)
    spike = np.where(np.arange(5003) == 3217, 1.0, 0.001)
    page = visit(report_of([result_of(i, "drifted", {TOOL: (90 - i) * spike}) for i in range(3)]))
    lengths = []
    for peak_mm in (90, 89):
        trace = plotted(page)[0]["Open loop"]
        first, last = (x for x, y in zip(trace["x"], trace["y"], strict=True) if y == peak_mm)
        assert first <= 3217 <= last
        assert trace["x"][-1] == 5002
        lengths.append(len(trace["x"]))
        page.click("#after")
    assert lengths[0] > 4 * lengths[1]
    expect(page.locator("#errors")).to_contain_text("no curves")


def test_writing_a_page_does_not_import_the_plotting_package():
    Path("report.pickle").write_bytes(pickle.dumps(synthetic_report(1)))
    done = run_python(
        "-c",
        "import pathlib, pickle, sys; from replay.report.writing import write_report;"
        "write_report(pickle.load(open('report.pickle', 'rb')), pathlib.Path('report.json'));"
        "print('plotly' in sys.modules)",
    )
    assert done.stdout == "False\n", done.stderr
    assert "plotly.js v" in Path("report.html").read_text(encoding="utf-8")
