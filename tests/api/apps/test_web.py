import io
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image

from demitasse.apps.classify import Classifier
from demitasse.apps.web import create_app
from helpers import write


def png(colour, size=(12, 10)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@contextmanager
def serving(model):
    """The address that the command prints."""
    words = [sys.executable, "-m", "demitasse", "serve", "--port", "0", "--model", model]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.match(r"Serving on (http://127\.0\.0\.1:\d+/)", server.stdout.readline())[1]
        finally:
            server.terminate()


@pytest.fixture
def client(colours):
    marked_up = replace(colours, labels=["blue", "green", "<b>red</b>"])
    return create_app(Classifier(marked_up), most_bytes=2000, most_pixels=10_000).test_client()


def test_json_for_a_body_or_a_form(client):
    for data in (png("blue"), {"image": (io.BytesIO(png("blue")), "a.png")}):
        assert client.post("/classify", data=data).json["top"][0]["label"] == "blue"


@pytest.mark.parametrize(
    ("data", "status", "reason"),
    [
        (bytes(2001), 413, "limit of 2,000 bytes"),
        (png("red", (101, 100)), 400, "101x100 pixels"),
        (png("red")[:50], 400, "cannot be decoded"),
        (b"", 400, "not a picture"),
    ],
    ids=["bytes", "pixels", "cut", "empty"],
)
def test_refusals(client, data, status, reason):
    response = client.post("/classify", data=data)
    assert response.status_code == status and reason in response.json["error"]


def test_labels_and_file_names_stay_text(client):
    for contents in (png("red"), b"text"):
        page = client.post("/", data={"image": (io.BytesIO(contents), "<b>.png")}).text
        assert "&lt;b&gt;" in page and "<b>" not in page


def test_a_local_server_answers_only_to_local_names(client):
    hosts = {"localhost:5000": 200, "[::1]:5000": 200, "example.test": 400, "[": 400}
    assert {host: client.get("/", headers={"Host": host}).status_code for host in hosts} == hosts


def test_concurrent_requests_get_their_own_answers(colours):
    shades = np.random.default_rng(0).integers(256, size=(60, 3))
    with serving("colours") as address, ThreadPoolExecutor(8) as pool:

        def scores(shade):
            with build_opener(ProxyHandler({})).open(f"{address}classify", png(tuple(shade)), 60) as response:
                top = {guess["label"]: guess["score"] for guess in json.load(response)["top"]}
            return [top["red"], top["green"], top["blue"]]

        found = list(pool.map(scores, shades))
    powers = np.exp(shades / 50)
    np.testing.assert_allclose(found, powers / powers.sum(axis=1, keepdims=True), 1e-4)


@pytest.mark.needs("chromium")
def test_in_a_phone_sized_browser(folder, resnet18, photos):
    from playwright.sync_api import expect, sync_playwright

    photos["espresso"].save("photo.jpg")
    with serving("timm/resnet18.a1_in1k") as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, complaints = browser.new_page(viewport={"width": 360, "height": 740}, is_mobile=True), []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        page.get_by_label("Choose or take a photo").set_input_files("photo.jpg")
        expect(page.get_by_role("listitem")).to_have_count(5, timeout=60_000)
        expect(page.get_by_role("listitem").first).to_contain_text("espresso")
        page.wait_for_load_state()
        assert page.get_by_alt_text("Your photo").evaluate("image => image.naturalWidth") == 600
        assert page.evaluate("document.documentElement.scrollWidth") <= 360 and not complaints

        page.get_by_label("Choose or take a photo").set_input_files(write("notes.jpg", "text"))
        expect(page.get_by_role("alert")).to_contain_text("notes.jpg: it is not a picture", timeout=60_000)
