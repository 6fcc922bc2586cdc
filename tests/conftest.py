import os
import shutil

import pytest
import yaml
from selenium import webdriver

from tests.helpers import brief_plan, command

QUIET = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A short demo, run once. Returns its folder and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    (folder / "plan.yaml").write_text(yaml.safe_dump(brief_plan(sft=3)))
    done = command("demo", "--out", folder / "run", "--people", 120, "--plan", folder / "plan.yaml")
    return folder / "run", done


@pytest.fixture(scope="session")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in QUIET.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as opened:
        yield opened
