"""In a real Chromium."""

import json
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import answers, free_port, post, program, running
from tests.support.sources import write_files
from tests.support.templates import HARBOUR

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
ECHO = "{% for m in messages %}<|turn|>{{ m.role }}: {{ m.content }}\n{% endfor %}"
DEAF = (
    "{% for m in messages %}\n"
    "{% if m.role != 'system' %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endif %}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
MODELFILE = (
    'FROM ./none.gguf\nTEMPLATE """{{ .System }}|{{ .Prompt }}|"""\nSYSTEM Keep calm.\nPARAMETER stop HALT\n'
)

expect.set_options(timeout=20_000)


def serving(*arguments, port=None):
    url = f"http://127.0.0.1:{(port := port or free_port())}/"
    command = [sys.executable, "-m", "chatplate", "playground", *arguments, "--no-browser", "--port", port]
    return url, running(command, lambda: answers(url))


@pytest.fixture(scope="module")
def url(smollm2_folder):
    url, process = serving(smollm2_folder)
    with process:
        yield url


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def tab(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, requests, errors = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert all(request.startswith(("http://127.0.0.1:", "blob:")) for request in requests) and not errors


@pytest.fixture
def page(tab, url):
    tab.goto(url)
    expect(tab.locator("#prompt")).to_contain_text("Oslo")
    return tab


@pytest.fixture
def opened(tab):
    with ExitStack() as stack:

        def open_source(*arguments):
            url, process = serving(*arguments)
            stack.enter_context(process)
            tab.goto(url)
            expect(tab.locator("#title")).not_to_be_empty()
            return tab

        yield open_source


def editor(page):
    return page.get_by_label("Template", exact=True)


def type_first(page, text):
    editor(page).focus()
    page.keyboard.press("Control+Home")
    page.keyboard.insert_text(text)


def set_conversation(page, body):
    page.get_by_role("button", name="JSON").click()
    page.get_by_label("Conversation as JSON").fill(json.dumps(body))


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, Path(download.value.path()).read_text()


def test_editing_changes_the_prompt_its_colours_and_the_findings(page):
    editor(page).fill(ECHO.replace("<|turn|>", "<|endoftext|>\u200b"))
    expect(page.locator("#prompt .control").first).to_have_text("<|endoftext|>")
    expect(page.locator("#prompt .message").last).to_have_text("How high is the tide in Oslo?")
    expect(page.locator("#check")).to_contain_text("hidden-characters")
    expect(page.locator("#lines .keyword").first).to_have_text("for")
    expect(page.locator("#count")).to_contain_text("tokens")


def test_work_is_kept_for_each_source(tab):
    port = free_port()
    for source, before in (("chatml", "im_start"), ("gemma", "start_of_turn"), ("chatml", "chatml's edit")):
        url, process = serving(source, port=port)
        with process:
            tab.goto(url)
            expect(tab.locator("#prompt")).to_contain_text(before)
            type_first(tab, f"{source}'s edit")
            tab.get_by_label("Message 2", exact=True).fill("Kept?")
            tab.goto("about:blank")
            tab.go_back()
            expect(tab.locator("#prompt")).to_contain_text(f"{source}'s edit")
            expect(tab.locator("#prompt")).to_contain_text("Kept?")


def test_a_file_is_opened_and_the_template_and_a_conversion_are_downloaded(page, tmp_path):
    (path := tmp_path / "mine.jinja").write_text(ECHO.replace("\n", "\r\n"), "utf-16")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open…").click()
    chooser.value.set_files(path)
    expect(page.locator("#prompt")).to_contain_text("<|turn|>user: How high")
    assert downloaded(page, page.locator("#download")) == ("mine.jinja", ECHO)
    page.get_by_role("tab", name="Convert").click()
    name, text = downloaded(page, page.get_by_role("button", name="Download Modelfile"))
    assert name == "Modelfile" and "<|turn|>" in text


def test_a_question_with_a_quote_survives_an_example(page):
    page.get_by_label("Message 2", exact=True).fill('Is "ebb" a word?')
    expect(page.locator("#prompt .message").last).to_have_text('Is "ebb" a word?')
    page.get_by_role("button", name="Tools").click()
    expect(page.locator("#prompt")).to_contain_text("1.8 m")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#prompt .message").last).to_have_text('Is "ebb" a word?')
    page.get_by_role("button", name="JSON").click()
    assert (
        json.loads(page.get_by_label("Conversation as JSON").input_value())["messages"][1]["content"]
        == 'Is "ebb" a word?'
    )


def test_a_comment_in_a_modelfile_changes_nothing_else(opened, tmp_path):
    page = opened(write_files(tmp_path, {"Modelfile": MODELFILE}) / "Modelfile")
    type_first(page, "# A comment.\n")
    set_conversation(page, [{"role": "user", "content": "Hi"}])
    expect(page.locator("#prompt")).to_have_text("Keep calm.|Hi|")
    page.get_by_role("tab", name="Convert").click()
    expect(page.locator("#convert pre")).to_contain_text("HALT")
    expect(page.locator("#convert pre")).to_contain_text("Keep calm.")


def test_an_edit_keeps_the_template_for_tools(opened, tmp_path):
    named = [{"name": "default", "template": ECHO}, {"name": "tool_use", "template": HARBOUR}]
    page = opened(write_files(tmp_path, {"tokenizer_config.json": {"chat_template": named}}))
    type_first(page, "Edited. ")
    expect(page.locator("#prompt")).to_contain_text("Edited. <|turn|>")
    page.get_by_role("button", name="Tools").click()
    expect(page.locator("#prompt")).to_contain_text("You keep a harbour.")
    page.get_by_label("File").select_option("tool_use.jinja")
    type_first(page, "Edited too. ")
    expect(page.locator("#prompt")).to_contain_text("Edited too.")


def test_an_edit_keeps_the_files_beside_a_config(opened, tmp_path):
    files = {"m.yaml": "name: m\ntemplate:\n  chat: around\n", "around.tmpl": "Beside: {{ .Input }}"}
    page = opened(write_files(tmp_path, files) / "m.yaml")
    type_first(page, "# A comment.\n")
    page.get_by_label("Message 2", exact=True).fill("Again")
    expect(page.locator("#prompt")).to_contain_text("Again")
    expect(page.locator("#prompt")).to_contain_text("Beside: ")


def test_an_edit_keeps_the_dialect_that_was_named(opened, tmp_path):
    page = opened(
        write_files(tmp_path, {"t.txt": "{{ messages[-1].content }} {prompt}"}) / "t.txt",
        "--from",
        "thebloke",
    )
    type_first(page, "Edited. ")
    expect(page.locator("#prompt")).to_contain_text("Edited. {{ messages[-1].content }}")


def test_a_models_broken_template_is_shown_with_its_error(opened, tmp_path):
    page = opened(write_files(tmp_path, {"chat_template.jinja": "one\n{% if %}"}))
    expect(editor(page)).to_have_value("one\n{% if %}")
    expect(page.get_by_role("alert")).to_contain_text("line 2")
    expect(page.get_by_role("note")).to_contain_text("does not work")


def test_a_missing_template_has_a_notice(opened, tmp_path):
    page = opened(write_files(tmp_path, {"tokenizer_config.json": {"eos_token": "</s>"}}))
    expect(page.get_by_role("note")).to_contain_text("has no chat template; using ChatML")


def test_a_broken_file_opens_to_be_mended(opened, tmp_path):
    page = opened(write_files(tmp_path, {"broken.jinja": ECHO.removesuffix("{% endfor %}")}) / "broken.jinja")
    expect(page.get_by_role("alert")).to_contain_text("line 1")
    editor(page).fill(ECHO)
    expect(page.locator("#prompt")).to_contain_text("<|turn|>user")


def test_an_open_block_is_shown_where_it_opened_and_old_results_are_dimmed(page):
    editor(page).fill("{% if messages %}\n" + HARBOUR)
    page.get_by_role("alert").get_by_role("button", name="line 1", exact=True).click()
    expect(page.locator("#lines .faulty")).to_have_text("{% if messages %}")
    selected = "(t => t.value.slice(t.selectionStart, t.selectionEnd))(document.activeElement)"
    assert page.evaluate(selected) == "{% if messages %}"
    expect(page.locator("#prompt")).to_have_css("opacity", "0.4")
    expect(page.get_by_label("Copy the prompt")).to_be_disabled()


def test_a_bare_template_has_fields_for_its_tokens(opened):
    page = opened("{% for m in messages %}{{ m.content + eos_token }}{% endfor %}")
    expect(page.locator("#prompt")).to_contain_text("Oslo?{eos_token}")
    page.get_by_label("eos_token").fill("</s>")
    expect(page.locator("#prompt .control").last).to_have_text("</s>")


def test_thinking_and_the_generation_prompt_have_controls(page):
    editor(page).fill(HARBOUR)
    page.get_by_label("enable_thinking").select_option("false")
    expect(page.locator("#prompt")).to_contain_text("<think></think>")
    page.get_by_label("Generation prompt").select_option("false")
    expect(page.locator("#prompt")).not_to_contain_text("assistant")


def test_a_finding_is_followed_and_fixed(page):
    editor(page).fill(DEAF)
    page.get_by_role("button", name="Turns").click()
    page.get_by_role("button", name="Show dropped-message").first.click()
    expect(page.locator("#changes")).to_contain_text("system text joined")
    expect(page.locator("#lines .sought")).to_contain_text("for m in messages")
    page.get_by_role("tab", name="Fix").click()
    expect(page.locator("#fix pre .added").first).to_be_visible()
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#changes li")).to_have_count(0)
    assert DEAF in editor(page).input_value()


def test_the_mask_and_a_reply_are_reached_by_keyboard(page):
    editor(page).fill(HARBOUR)
    page.get_by_role("button", name="Tools").press("Enter")
    page.get_by_role("tab", name="Findings").press("ArrowLeft")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.insert_text('<think>Hm.</think><tool_call>{"name": "tide", "arguments": {}}</tool_call>')
    expect(page.locator("#parse pre")).to_contain_text('"reasoning_content": "Hm."')
    expect(page.locator("#parse pre")).to_contain_text('"name": "tide"')
    page.get_by_role("tab", name="Reply").press("ArrowLeft")
    call = '<tool_call>{"name": "tide", "arguments": {"port": "Oslo"}}</tool_call><|im_end|>'
    expect(page.locator("#mask mark")).to_have_text(call)


def test_copy_never_takes_the_previous_result(page):
    page.get_by_role("tab", name="Convert").click()
    expect(page.locator("#convert .proof")).to_contain_text("plain chat, system")
    page.get_by_label("Convert to").select_option("localai")
    page.locator("#convert .copy").click()
    expect(page.locator("#convert .copy")).to_have_text("Copied")
    assert "chat_message" in page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("width", [390, 1400])
def test_long_lines_wrap_and_no_text_is_small(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    type_first(page, "long" * 200)
    expect(page.locator("#prompt")).to_contain_text("longlong")
    everything = "[...document.querySelectorAll('body *')].filter(e => e.offsetWidth)"
    assert (
        page.evaluate(f"Math.min(...{everything}.map(e => parseFloat(getComputedStyle(e).fontSize)))") >= 12
    )
    wide = (
        "[...document.querySelectorAll('html, #editor, #prompt')].filter(e => e.scrollWidth > e.clientWidth)"
    )
    assert page.evaluate(wide) == []


def test_markup_stays_text(page):
    editor(page).fill(SCRIPT + ECHO)
    set_conversation(page, [{"role": "user", "content": SCRIPT}])
    expect(page.locator("#prompt")).to_have_text(f"{SCRIPT}<|turn|>user: {SCRIPT}")
    page.get_by_role("tab", name="Convert").click()
    expect(page.locator("#convert pre")).to_contain_text("<script>")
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
        answer = post(
            f"{url}api/preview", {"files": {"t": text}, "conversation": '[{"role": "user", "content": "Hi"}]'}
        )
        assert "secret Hi" not in "".join(text for text, _ in answer.get("segments", ()))


def test_apply_repairs_the_template_for_tools_in_its_own_file(opened, tmp_path):
    files = {"chat_template.jinja": DEAF, "additional_chat_templates/tool_use.jinja": HARBOUR}
    write_files(tmp_path, files | {"tokenizer_config.json": "{}"})
    page = opened(tmp_path)
    page.get_by_role("tab", name="Fix").click()
    page.get_by_role("button", name="Apply").click()
    assert editor(page).input_value().endswith(DEAF)
    page.get_by_label("File", exact=True).select_option("tool_use.jinja")
    assert editor(page).input_value().startswith("{#- Repaired")
    assert HARBOUR in editor(page).input_value()


def test_apply_never_puts_jinja_in_a_configs_place(opened, tmp_path):
    config = {"name": "m", "template": {"jinja_template": True, "chat_message": DEAF}}
    (file := tmp_path / "m.yaml").write_text(yaml.safe_dump(config))
    page = opened(file)
    page.get_by_role("tab", name="Fix").click()
    expect(page.locator("#fix pre")).to_contain_text("Repaired by")
    expect(page.get_by_role("button", name="Apply")).to_be_disabled()
