"""In a real Chromium."""

import json
import sys
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import answers, free_port, post, program, running

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
ECHO = "{% for m in messages %}<|turn|>{{ m.role }}: {{ m.content }}\n{% endfor %}"


@pytest.fixture(scope="module")
def url(smollm2_folder):
    url = f"http://127.0.0.1:{(port := free_port())}/"
    command = [
        sys.executable,
        "-m",
        "chatplate",
        "playground",
        smollm2_folder,
        "--no-browser",
        "--port",
        port,
    ]
    with running(command, lambda: answers(url)):
        yield url


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, url):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        expect(page.locator("#count")).to_contain_text("tokens")
        yield page
    assert all(request.startswith(url) for request in requests) and not errors


def test_editing_changes_the_prompt_its_colours_and_the_findings(page):
    page.get_by_label("Template", exact=True).fill(ECHO.replace("<|turn|>", "<|endoftext|>\u200b"))
    expect(page.locator("#prompt .control").first).to_have_text("<|endoftext|>")
    expect(page.locator("#prompt .message").last).to_have_text("How high is the tide in Oslo?")
    expect(page.locator("#findings")).to_contain_text("hidden-characters")


def test_an_example_is_chosen_by_keyboard_and_fitting_is_shown(page):
    page.get_by_label("Template", exact=True).fill("gemma")
    page.get_by_label("Conversation").fill(
        json.dumps([{"role": "developer", "content": "D"}, {"role": "user", "content": "U"}])
    )
    expect(page.locator("#changes")).to_contain_text("developer became system")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#prompt")).to_contain_text("About 1.8 m.")


def test_an_error_points_at_its_line(page):
    page.get_by_label("Template", exact=True).fill("one\n{% if %}\nthree")
    page.get_by_role("alert").get_by_role("button", name="line 2").click()
    expect(page.locator("#gutter .error")).to_have_text("2")
    assert (
        page.evaluate("(t => t.value.slice(t.selectionStart, t.selectionEnd))(document.activeElement)")
        == "{% if %}"
    )


def test_a_conversion_has_its_proof_and_is_copied(page):
    page.get_by_label("Convert to").select_option("localai")
    expect(page.locator("#converted")).to_contain_text("chat_message")
    expect(page.locator("#proof")).to_contain_text("plain chat: exact")
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    assert "chat_message" in page.evaluate("navigator.clipboard.readText()")


def test_markup_stays_text(page):
    page.get_by_label("Template", exact=True).fill(SCRIPT + ECHO)
    page.get_by_label("Conversation").fill(json.dumps([{"role": "user", "content": SCRIPT}]))
    expect(page.locator("#prompt")).to_have_text(f"{SCRIPT}<|turn|>user: {SCRIPT}")
    expect(page.locator("#converted")).to_contain_text("<script>")
    assert (page.evaluate("window.ran"), page.locator("main script, main img").count()) == (None, 0)


@pytest.mark.parametrize("headers", [{"Origin": "http://127.0.0.1:1"}, {"Host": "example.com"}])
def test_other_origins_and_hosts_are_refused(url, headers):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(urllib.request.Request(f"{url}api/start", headers=headers))


def test_no_text_makes_it_read_a_file(url, tmp_path):
    (secret := tmp_path / "secret.tmpl").write_text("secret {{ .Input }}")
    assert not answers(f"{url}../server.py")
    for text in (
        str(secret),
        f"FROM {secret}\n",
        f"template:\n  chat: {secret.with_suffix('')}\n",
        f'{{% include "{secret}" %}}',
    ):
        answer = post(f"{url}api/preview", [text, '[{"role": "user", "content": "Hi"}]'])
        assert "secret Hi" not in "".join(text for text, _ in answer.get("segments", ()))
