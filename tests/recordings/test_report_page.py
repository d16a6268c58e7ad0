"""The `report.html` of a real recording, opened in headless Chromium."""

import json
from pathlib import Path

import h5py
import pytest
from playwright.sync_api import expect

import replay
from tests.support.browser import names, plotted
from tests.support.faults import copy_hdf5, late
from tests.support.reports import MARKUP, TOOL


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
    expect(page.locator("h1")).to_contain_text("1 is mismatched, 1 is sound")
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
