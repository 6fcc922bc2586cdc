"""`diagnose --html`, in a real browser."""

from dataclasses import replace

import numpy as np
from selenium.webdriver.common.by import By

import hippofed
from hippofed_client.case_page import render_case
from tests.helpers import command

HIGHLIGHT = "rgba(255, 227, 171, 1)"


def choose(browser, words):
    """Click a sentence. Return the highlighted measurements, and the view of the anatomy."""
    next(label for label in browser.find_elements(By.TAG_NAME, "label") if words in label.text).click()
    items = browser.find_elements(By.TAG_NAME, "li")
    (view,) = (view for view in browser.find_elements(By.CLASS_NAME, "view") if view.is_displayed())
    return [item.text for item in items if item.value_of_css_property("background-color") == HIGHLIGHT], view


def test_choosing_a_sentence_highlights_its_measurement(demo, browser, tmp_path):
    case = demo[0] / "case"
    arguments = ["--clinical", case / "patient.yaml", "--scan", case / "scan.nii.gz", "--aligned"]
    command("diagnose", demo[0], *arguments, "--html", tmp_path / "case.html")
    browser.get((tmp_path / "case.html").as_uri())
    highlighted, view = choose(browser, "MMSE")
    assert highlighted == ["MMSE of 22: impaired"]
    assert [image.get_property("naturalWidth") for image in view.find_elements(By.TAG_NAME, "img")] == [384] * 3
    assert "synthetic data" in browser.find_element(By.TAG_NAME, "body").text


def test_a_sentence_shows_its_own_mask_and_text_stays_text(demo, browser, tmp_path):
    case = hippofed.diagnose(demo[0], {"mmse": 22}, demo[0] / "case/scan.nii.gz", aligned=True)
    mask = np.zeros((128,) * 3, dtype=bool)
    mask[42:50, 55:65, 46:52] = True
    case = replace(case, masks={"left_hippocampus": mask}, notes=["<b id=planted>bold</b>"])
    (tmp_path / "case.html").write_text(render_case(case), encoding="utf-8")
    browser.get((tmp_path / "case.html").as_uri())
    assert "left hippocampus" in choose(browser, "The MRI")[1].text
    assert "outlines nothing" in choose(browser, "MMSE")[1].text
    assert (
        not browser.find_elements(By.ID, "planted")
        and "<b id=planted>" in browser.find_element(By.TAG_NAME, "body").text
    )
