"""What `report.html` costs at 10,000 episodes: to hold, to write, to open and to use.

python -m benchmarks.page [FOLDER]

The results are synthetic: 400 steps and six kinds of channel each. With FOLDER the page is kept.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from replay.report.writing import PAGE_FILE, REPORT_FILE, write_report
from tests.support.browser import chromium
from tests.support.reports import synthetic_report

EPISODES = 10_000
REPEATS = 5
# In the page, and up to the next painted frame, so that driving the browser is not counted.
_TIMED_MS = """async ([selector, text]) => {
    const target = document.querySelector(selector), start = performance.now();
    if (text === null) target.click();
    else Object.assign(target, {value: text}).dispatchEvent(new Event("input"));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
_ACTIONS = {
    "sort by name": ("th.name button", None),
    "sort by error": ("th:nth-child(5) button", None),
    "open an episode": ("tbody tr:nth-child(2)", None),
    "filter by text": ("#search", "demo_99"),
}


def measure(folder):
    report = synthetic_report(EPISODES)
    curves_kb = statistics.mean(e.curves.values.nbytes for e in report.episodes) / 1e3
    start_s = time.perf_counter()
    write_report(report, folder / REPORT_FILE)
    write_s, file = time.perf_counter() - start_s, folder / PAGE_FILE
    print(f"{EPISODES} episodes, {curves_kb:.1f} kB of curves each in memory")
    print(f"writing all three files: {write_s:.1f} s; the page: {file.stat().st_size / 1e6:.1f} MB")

    times_ms = {name: [] for name in ("open the page", *_ACTIONS)}
    with chromium() as browser:
        for _ in range(REPEATS):
            page = browser.new_page()
            page.goto(file.absolute().as_uri())
            page.wait_for_selector(".plot .js-line", state="attached")
            times_ms["open the page"].append(page.evaluate("performance.now()"))
            for name, action in _ACTIONS.items():
                times_ms[name].append(page.evaluate(_TIMED_MS, action))
            page.close()
    for name, own_ms in times_ms.items():
        print(f"{name}: {statistics.median(own_ms):.0f} ms (median of {REPEATS})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
