"""Opening `report.html` in headless Chromium, and reading what it shows."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.reports import TOOL

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


def names(page):
    return page.locator("td.name a").all_inner_texts()


def plotted(page, kind=TOOL.kind):
    plot = page.locator(f".plot[data-kind={kind}]")
    plot.locator(".js-line").first.wait_for(state="attached")
    traces, shapes = plot.evaluate("plot => [plot.data, plot.layout.shapes]")
    return {trace["name"]: trace for trace in traces}, shapes
