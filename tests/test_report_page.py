"""`report.html`, opened from disk in headless Chromium."""

import json
import os
import pickle
import shutil
from contextlib import contextmanager
from pathlib import Path

import h5py
import imageio.v2 as imageio
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import replay
from replay.core.channels import KINDS, Channel
from replay.core.tolerances import Tolerances
from replay.report import page_data
from replay.report.curves import MOST_POINTS, Curves
from replay.report.model import Cause, Contact, Drift, EpisodeResult, Report, summarise
from replay.report.task_text import task_text
from replay.report.writing import write_report
from tests.faults import copy_hdf5, late
from tests.helpers import run_python

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = '</script><!--<img src=x onerror="window.ran=1"><u>&amp;{{ 7*7 }}\''
TOOL = Channel("eef_position_mm", "robot0")
CHANNELS = [
    *(Channel(k, "robot0") for k in (TOOL.kind, "eef_rotation_deg", "joint_rad", "gripper_mm")),
    *(Channel(k, "cube") for k in ("object_position_mm", "object_rotation_deg")),
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


def result_of(position, verdict, open_loop=None, one_step=None, **fields):
    open_loop, one_step = open_loop or {}, one_step or {}
    return EpisodeResult(
        **{"id": f"demo_{position}", "reason": f"Reason {position}."} | fields,
        position=position,
        verdict=verdict,
        open_loop=summarise(open_loop),
        one_step=summarise(one_step),
        curves=Curves.of(open_loop, one_step),
        tolerances=Tolerances().model_dump(),
    )


def report_of(episodes, **fields):
    return Report(**{"path": "data"} | fields, versions={}, tolerances={}, episodes=episodes)


def synthetic_report(count, steps=400):
    """Every tenth episode is mismatched, and each strays further than the one before it."""
    random, episodes = np.random.default_rng(0), []
    for position in range(count):
        ramp = np.linspace(0, 1, steps + 1) ** 2 * (1 + position / 100)
        verdict = "mismatched" if position % 10 == 3 else "reproduced"
        episodes.append(
            result_of(
                position,
                verdict,
                {c: ramp * (1 if c == TOOL else random.uniform(0, 0.1)) for c in CHANNELS},
                {c: random.lognormal(-6, 1, steps + 1) for c in CHANNELS},
                steps=steps,
                first_divergence=steps // 2 if verdict == "mismatched" else None,
                reason=f"The tool of episode {position} ends {ramp[-1]:.2f} mm from its log.",
                assumed=["the controller's gains are the defaults"],
            )
        )
    return report_of(episodes)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Opens a page, and fails the test if it reports an error or asks for anything but a file."""
    context, trouble = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda m: "Content Security Policy" in m.text and trouble.append(m.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))

    def opened(report=None, folder="out", address=""):
        if report is not None:
            write_report(report, Path(folder, "report.json"))
        page.goto(Path(folder, "report.html").absolute().as_uri() + address)
        return page

    yield opened
    context.close()
    assert trouble == []


def names(page):
    return page.locator("td.name a").all_inner_texts()


def sort_by(page, title):
    page.locator("th").get_by_role("button", name=title).click()


def plotted(page, kind=TOOL.kind):
    plot = page.locator(f".plot[data-kind={kind}]")
    plot.locator(".js-line").first.wait_for(state="attached")
    traces, shapes = plot.evaluate("plot => [plot.data, plot.layout.shapes]")
    return {trace["name"]: trace for trace in traces}, shapes


@pytest.mark.slow
def test_a_real_fault_is_shown_first_with_its_curves_and_task(data, visit):
    file = copy_hdf5(
        data / "robosuite/lift-ph.hdf5", "a.hdf5", lambda c: len(c["actions"]) == 58 and late(c)
    )
    with h5py.File(file, "a") as stored:
        stored["data/demo_1"].attrs["ep_meta"] = json.dumps({"lang": f"lift it {MARKUP}"})
    bad = replay.verify(file, out="out").episodes[1]
    assert "curves" not in Path("out/report.json").read_text()
    page = visit()
    expect(page.locator("h1")).to_have_text("1 of 2 episodes is mismatched")
    assert page.locator("#counts b").all_inner_texts() == ["0", "1", "0", "0", "1"]
    assert names(page) == ["demo_1", "demo_0"]
    shown = page.inner_text("#episode")
    assert all(t in shown for t in [bad.reason, f"lift it {MARKUP}", *bad.assumed, *bad.unchecked])
    assert page.locator(".plot").count() == len(bad.open_loop)
    for kind, is_out in [(TOOL.kind, True), ("object_rotation_deg", False)]:
        assert page.is_visible(f"figure:has([data-kind={kind}]) mark") == is_out
        traces, (tolerance, divergence) = plotted(page, kind)
        for name, errors in [("Open loop", bad.open_loop), ("One step", bad.one_step)]:
            assert max(traces[name]["y"][1:]) == pytest.approx(errors[kind].max, rel=1e-3)
        assert (tolerance["y0"], divergence["x0"]) == (bad.tolerances[kind], bad.first_divergence)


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
    shown = page.inner_text("body")
    assert [own for own in used if own not in shown] == []
    assert page.locator("img, u").count() == 0
    assert page.evaluate("window.ran") is None

    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


@pytest.mark.parametrize("video", ["videos/0 #1?%.mp4", "replay-out/videos/a:b.mp4"])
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
    Path("run").rename("moved")
    page = visit(folder="moved/replay-out")
    page.wait_for_function("() => document.querySelector('video').videoWidth === 48")
    page.click("#after")
    expect(page.locator("#video")).to_contain_text("cannot be played")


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
    expect(page.locator("h1")).to_have_text("No episode could be verified")


@pytest.mark.slow
def test_a_large_page_thins_its_curves_then_drops_them_and_keeps_peaks(visit, monkeypatch):
    monkeypatch.setattr(page_data, "_DETAILED_EPISODES", 1)
    monkeypatch.setattr(page_data, "_MOST_CURVE_BYTES", 480)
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


def test_curves_are_small_however_long_the_episode():
    errors = {channel: np.ones(100_000) for channel in CHANNELS}
    curves = Curves.of(errors, errors)
    assert curves.values.shape == (12, MOST_POINTS)
    assert len(pickle.dumps(curves)) < 6000


def test_a_curve_follows_the_worst_part_and_leaves_gaps():
    errors = {
        Channel(TOOL.kind, "left"): np.array([0, 1, np.nan, np.nan, np.inf]),
        Channel(TOOL.kind, "right"): np.array([0, 2, 3, np.nan]),
        Channel("joint_rad", "left"): np.array([0, np.nan, np.nan]),
    }
    curves = Curves.of(errors, {})
    assert curves.open_loop == (TOOL.kind,)
    np.testing.assert_array_equal(curves.values, [[0, 2, 3, np.nan, 65504]])


def test_every_kind_of_channel_has_a_title():
    assert list(page_data._TITLES) == list(KINDS)


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        ({"problem_info": '{"language_instruction": "open it"}'}, "open it"),
        ({"tasks": ["pick", "place"]}, "pick; place"),
        ({"instruction": "caf\udce9"}, "caf?"),
        ({"task": "a" * 9999}, "a" * 500 + "…"),
        ({"task": np.arange(3), "lang": "|  |", "ep_meta": "{", "problem_info": "[1]"}, None),
    ],
    ids=["json", "list", "not UTF-8", "long", "no text"],
)
def test_task_text(attributes, text):
    assert task_text(attributes) == text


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
