"""The HTML report, opened from a file in a headless browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from growvec import KeyedVectors, diff

SPECIAL_WORDS = ["</script><img src=x>", "<!--<script>", "&amp; $data `${1}`", "__proto__", "שלום"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("requires chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in (
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "window-size=1400,1000",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def open_report(browser, tmp_path):
    def open_page(result):
        result.save_html(tmp_path / "diff.html")
        browser.get((tmp_path / "diff.html").as_uri())
        return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)

    yield open_page
    assert browser.get_log("browser") == []  # No script failed, and no fetch was blocked.


@pytest.fixture(scope="module")
def snapshots(base_model, make_zipf_corpus, update_model_copy):
    middle = update_model_copy(make_zipf_corpus(1, 2000))
    text = make_zipf_corpus(2, swaps=["w0", "w1", "w2", "w3"]) + [["novel", "w9"]] * 30
    return base_model.wv, middle.wv, update_model_copy(text, middle).wv


def get_texts(elements):
    return [element.get_property("textContent") for element in elements]


def test_page_ranks_searches_and_plots(open_report, snapshots):
    result = diff(*snapshots)
    find_elements = open_report(result)
    assert get_texts(find_elements("#words td:first-child bdi"))[:4] == [
        change.word for change in result.moved[:4]
    ]
    assert "Noise begins here" in find_elements("#words tr")[result.above_noise].text
    assert find_elements("#scatter .dots")[0].get_attribute("d").count("M") == len(result.scores)

    find_elements("#words tr")[1].click()
    assert get_texts(find_elements("#selected")) == [result.moved[1].word]
    assert len(find_elements("#path polyline")) == len(
        {*result.moved[1].before, *result.moved[1].after}
    )
    assert len(find_elements("#trajectory td:first-child")) == 3

    find_elements("#search")[0].send_keys("NOV")
    assert get_texts(find_elements("#words td:first-child")) == ["novelarrived"]
    find_elements("#groups button")[0].click()
    find_elements("#more")[0].click()
    assert len(find_elements("#words tr")) == 251


def test_page_renders_markup_in_words_as_text(open_report, snapshots):
    names = dict(zip(["w0", "w1", "w2", "w3", "w30"], SPECIAL_WORDS, strict=True)) | {
        "w31": 2**60 + 1
    }
    renamed = (
        KeyedVectors([names.get(word, word) for word in wv], wv.counts, wv.vectors)
        for wv in snapshots
    )
    find_elements = open_report(diff(*renamed, words=names.values()))
    assert get_texts(find_elements("#words td:first-child bdi")) == [*map(str, names.values())]
    assert get_texts(find_elements("#selected")) == SPECIAL_WORDS[:1]
    assert (find_elements("img"), len(find_elements("script"))) == ([], 2)


def test_page_without_compared_words(open_report, base_model):
    find_elements = open_report(diff(base_model, base_model))
    assert "Too few words" in find_elements("#summary")[0].text
    assert get_texts(find_elements("#groups button")) == ["Unused 600"]


def test_page_without_noise_threshold(open_report, snapshots):
    result = diff(*(KeyedVectors(wv.index_to_key, None, wv.vectors) for wv in snapshots))
    find_elements = open_report(result)
    assert "no noise line" in find_elements("#summary")[0].text
    assert find_elements(".noise") == []
    assert find_elements("#scatter .dots")[0].get_attribute("d").count("M") == len(result.scores)
    find_elements("#search")[0].send_keys(result.scores[-1][0])
    assert get_texts(find_elements("#words small"))[0] == "ranked"
