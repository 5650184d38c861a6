"""The playground in headless Chromium, before the real server."""

import json
import math
import os
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import jsonschema
import pytest
import uvicorn
from fastapi import FastAPI, Request, Response
from playwright.sync_api import expect

from strictserve.api.middleware import RequestMiddleware
from strictserve.api.routes import playground
from strictserve.core.admission import Admission
from strictserve.core.watch import Watch
from strictserve_grammar import Compiler
from tests.e2e.browser import enter, outcome, run, texts
from tests.support.calls import CHAT, PET, closed, events, response_format, wait_for
from tests.support.mock_upstream import MODEL as UPSTREAM_MODEL
from tests.support.mock_upstream import completion
from tests.support.models import MODEL

KEY = "sk-playground-5f1c"
MARKUP = "<img src=x onerror=alert(1)>"
KINDS_OF_TOKEN = ("forced", "drafted", "sampled")
YES_OR_NO = "Answer: (yes|no)"


@pytest.fixture
def page(visit, server):
    return visit(f"{server.url}/")


@pytest.fixture(scope="module")
def guarded(server):
    """The real gate with a key, which hands on to the shared server. The page is told that jump-forward is off."""
    app, bodies = FastAPI(), []
    app.include_router(
        playground.routes(
            SimpleNamespace(engine=SimpleNamespace(jumps_forward=False, images=SimpleNamespace(max_images=0)))
        )
    )

    @app.api_route("/v1/{path:path}", methods=["GET", "POST"])
    async def hand_on(request: Request):
        bodies.append(await request.body())
        async with httpx.AsyncClient(base_url=server.url, timeout=120, verify=False) as client:
            reply = await client.request(request.method, request.url.path, content=await request.body())
        return Response(reply.content, reply.status_code, media_type=reply.headers["content-type"])

    listener = uvicorn.Server(
        uvicorn.Config(RequestMiddleware(app, Admission(8, 8, 120), [KEY], False), lifespan="off", log_config=None)
    )
    with socket.create_server(("127.0.0.1", 0)) as port:
        thread = threading.Thread(target=listener.run, args=([port],))
        thread.start()
        wait_for(lambda: listener.started)
        yield SimpleNamespace(url=f"http://127.0.0.1:{port.getsockname()[1]}/", bodies=bodies)
        listener.should_exit = True
        thread.join()


def selection(page):
    return page.locator("#source:focus").evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)")


def test_the_files_come_with_a_strict_policy_and_no_others_are_served(http):
    policy = http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert not re.search(r"unsafe|\*|:", policy)
    assert http.head("/playground/main.js").headers["content-type"].startswith("text/javascript")
    assert {http.get(f"/playground/{name}").status_code for name in ("index.html", "..%2Fcli.py", "no.js")} == {404}


def test_every_example_is_a_request_that_the_server_answers(page, http):
    *names, _ = texts(page, "#example option")
    page.route(f"**{CHAT}", lambda route: route.abort())  # They are sent together below, which is quicker.
    bodies = []
    for name in names:
        page.select_option("#example", label=name)
        with page.expect_request(f"**{CHAT}") as sent:
            page.keyboard.press("ControlOrMeta+Enter")
        bodies.append({**sent.value.post_data_json, "max_tokens": 3, "close_on_limit": False})
    kinds = {kind for body in bodies for kind in body.get("structured_outputs", ["json"])}
    assert kinds == {"json", "regex", "grammar", "template", "choice", "shell"}
    with ThreadPoolExecutor(len(bodies)) as pool:
        for chunks in pool.map(lambda body: events(http.post(CHAT, json=body)), bodies):
            assert chunks[-1]["choices"][0]["finish_reason"] in ("stop", "length")


def test_the_tokens_marked_as_forced_are_those_that_the_matcher_forces(page):
    enter(page, "Schema", PET)
    jsonschema.validate(json.loads(run(page)), PET)
    shown = page.locator("#answer .token").evaluate_all("all => all.map(each => [each.textContent, each.className])")

    compiler = Compiler.from_pretrained(MODEL)
    matcher, jump, expected = compiler.json_schema(PET).matcher(), None, []
    watch, written = Watch(keys=["age"]), b""  # A jump pauses around the one value that is more than a pick.
    kinds = [kind.replace("drafted", "sampled") for _, kind in shown]
    for (text, _), kind in zip(shown, kinds, strict=True):
        if jump is None:
            jump = matcher.forced_tokens()
            jump = jump[: watch.before_pause(written, [*map(compiler.vocabulary.text_bytes, jump)])]
        written += text.encode()
        # Text that a pause withholds is sampled, or comes as a draft if the measured costs say that one pays.
        expected.append("token forced" if jump else kind if matcher.forced_tokens() else "token sampled")
        jump = jump[1:] if jump else None
        assert matcher.advance(compiler.vocabulary.pieces.index(text.encode()))
    assert kinds == expected and {"token forced", "token sampled"} == set(kinds)
    forced, drafted, sampled = (sum(kind.endswith(name) for _, kind in shown) for name in KINDS_OF_TOKEN)
    assert 0 < forced < len(shown)
    counts = [*map(str, (forced, drafted, sampled)), f"{forced + drafted} of {len(shown)}"]
    assert texts(page, "#counts dd")[:4] == counts

    looks = "each => ['color', 'fontWeight', 'borderBottomStyle'].map(name => getComputedStyle(each)[name])"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        forced, drafted, sampled = (page.locator(f"#counts .{kind}").evaluate(looks) for kind in KINDS_OF_TOKEN)
        assert set(sampled).isdisjoint([*forced, *drafted]) and forced[2] != drafted[2]


def test_the_bold_bar_is_the_chosen_value_and_its_tokens_say_that_it_was_scored(page):
    # Both fields are asked alike and so favour the same value, which only one of them may have.
    pair = closed(**{name: {"enum": ["cat", "tractor"]} for name in ("Tom is a", "Tom is a ")})
    differ = [
        {"properties": {"Tom is a": {"const": one}, "Tom is a ": {"not": {"const": one}}}} for one in ("cat", "tractor")
    ]
    enter(page, "Schema", pair | {"anyOf": differ}, prompt="Tom is a cat. What is Tom?")
    page.check("#score")
    values = [*json.loads(run(page)).values()]
    assert [json.loads(text) for text in texts(page, ".bar[aria-current] code")] == values
    assert [json.loads(text) for text in texts(page, "h4 + .bar code")] != values
    titles = page.locator("#answer [data-mark=scored]").evaluate_all("all => all.map(each => each.title)")
    assert {json.loads(title.split()[1]) for title in titles} == set(values)


def test_the_answer_streams_and_can_be_stopped_or_cut(page):
    enter(page, "Regex", "Story: [a-z ]{900}")
    page.uncheck("#close")
    page.fill("#limit", "400")
    page.click("#run")
    expect(page.locator("#answer .sampled").first).to_be_visible()
    assert (page.text_content("#status"), page.text_content("#run")) == ("Running", "Stop")
    with page.expect_event("requestfailed", lambda request: request.url.endswith(CHAT)):
        page.keyboard.press("Escape")
    assert outcome(page, "Stopped").startswith("Story: ")
    page.fill("#limit", "4")
    run(page, "Cut off")


def test_probabilities_are_bars_of_their_length(page):
    enter(page, "Schema", closed(kind={"enum": ["cat", MARKUP]}, legs={"enum": [2**63 + 1, *range(6)]}))
    page.check("#score")
    value = json.loads(run(page))
    page.click("#scores summary")
    expect(page.locator(".bar")).to_have_count(9)
    for name, candidates in (("kind", {"cat", MARKUP}), ("legs", {2**63 + 1, *range(6)})):
        field = page.get_by_role("group", name=f"/{name}")
        values = [json.loads(text) for text in texts(field, "code")]
        assert (values[0], set(values)) == (value[name], candidates)
        figures = [float(text.removesuffix("%")) for text in texts(field, ".bar span")]
        lengths = field.locator(".track").evaluate_all("all => all.map(t => t.firstChild.offsetWidth / t.offsetWidth)")
        assert math.isclose(sum(figures), 100, abs_tol=0.5)
        assert [100 * length for length in lengths] == pytest.approx(figures, abs=2)


def test_the_report_follows_the_editor_and_leads_back_to_it(page, http):
    schema = {"type": "object", "properties": {"a/b": {"type": "boolean"}}, "requierd": ["a/b"]}
    enter(page, "Schema", "\ufeff" + json.dumps(response_format(schema), indent=2).replace("\n", "\r\n"))
    page.get_by_role("button", name="/requierd").click(timeout=60_000)
    assert selection(page) == '"requierd"'
    report = http.post("/v1/schemas/check", json={"schema": schema}).json()
    advice = [each[part].replace("`", "") for each in report["findings"] for part in ("message", "fix")]
    assert [text.replace("`", "") for text in texts(page, ".findings p")] == advice
    assert texts(page, "#report dd")[2:] == ["1 token", f"{report['forced_share']:.0%}", "2"]

    page.fill("#source", '{"type": "integer", "minimum": 2, "maximum": 1}')
    expect(page.locator("#enforcement")).to_have_text("Refused")
    page.fill("#source", '{\n  "type": "object",\n  "title": "😀" oops\n}')
    page.get_by_role("button", name="Go to line 3").click()
    assert selection(page) == "o"


def test_errors_stand_beside_their_cause_and_go_when_it_does(page):
    enter(page, "Grammar", 'root ::= word\nword ::= "a" missing')
    run(page, "Failed")
    assert "missing" in page.text_content("#source-error")
    assert page.get_attribute("#source", "aria-invalid") == "true"
    page.get_by_role("button", name="Go to line 2").click()
    assert selection(page) == "m"

    enter(page, "Regex", YES_OR_NO, prompt="word " * 5000)
    run(page, "Failed")
    assert "context" in page.text_content("#answer-error")
    assert page.text_content("#source-error") == ""
    page.get_by_role("radio", name="Grammar").check()
    assert page.input_value("#source").endswith("missing")
    assert page.text_content("#answer-error") == ""


def test_drafts_and_overruled_values_are_marked_in_the_answer(page):
    def entry(text, logprob=0, **more):
        row = {"token": text, "bytes": [*text.encode()], "logprob": logprob}
        return row | {"top_logprobs": [row], **more}

    rows = [
        entry('{"😀": "'),
        entry("Ada", -0.1, drafted=True),
        entry('", "n":'),
        entry(" 50", -1),
        entry("00"),
        entry("}"),
    ]
    overruled = {"/n": {"text": "5k", "outcome": "converted"}, "/gone": {"text": MARKUP, "outcome": "dropped"}}
    choice = {"delta": {"content": "".join(row["token"] for row in rows)}, "logprobs": {"content": rows}}
    event = {"choices": [choice | {"finish_reason": "stop", "overruled": overruled}]}
    page.route(f"**{CHAT}", lambda route: route.fulfill(body=f"data: {json.dumps(event)}\n\n"))
    run(page)
    assert (texts(page, "#answer .drafted"), texts(page, "#counts dd")[:4]) == (["Ada"], ["4", "1", "1", "5 of 6"])
    assert texts(page, "#answer [data-mark=overruled]") == [" 50", "00"]
    assert texts(page, "#overruled dt") == ["/n", "/gone"]
    converted, dropped = texts(page, "#overruled dd")
    assert ('"5k"' in converted, MARKUP in dropped, page.locator("main img").count()) == (True, True, 0)


def test_a_broken_stream_is_never_called_valid(page):
    start = 'data: {"choices": [{"delta": {"content": "{"}}]}\n\n'
    replies = {
        "The connection ended before the answer did.": lambda route: route.fulfill(body=start),
        MARKUP: lambda route: route.fulfill(body=f"{start}data: {json.dumps({'error': {'message': MARKUP}})}\n\n"),
        "The server answered with status 502.": lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"),
        "The server cannot be reached.": lambda route: route.abort(),
    }
    for message, reply in replies.items():
        page.route(f"**{CHAT}", reply)
        run(page, "Failed")
        assert (page.text_content("#answer-error"), page.text_content("#run")) == (message, "Run")


def test_an_upstream_answer_lists_its_repairs_and_a_refusal_is_never_called_valid(page, upstream):
    script = upstream.script(
        completion(f'{MARKUP} {{"cat": true}}'),
        completion({"content": None, "refusal": "No."}),
    )
    page.route(
        f"**{CHAT}", lambda route: route.continue_(post_data={**route.request.post_data_json, "user": script.name})
    )
    page.select_option("#model", UPSTREAM_MODEL)
    enter(page, "Schema", closed(cat={"type": "boolean"}))
    assert run(page, "Valid, repaired") == '{"cat": true}'
    assert [text.strip() for text in texts(page, "#changes :is(dt, dd)")] == ["stripped", f"was {MARKUP}"]
    assert page.text_content("#saved") == "–"
    assert run(page, "Failed") == ""
    assert "No." in page.text_content("#answer-error")


def test_markup_stays_text_and_characters_stay_whole(page):
    text = f"{MARKUP} &amp; 🦜 鸚鵡 "
    enter(page, "Template", {"text": text + "{a}", "slots": {"a": {"choice": ["<b>🦩", "<b>🦚"]}}})
    assert run(page).removeprefix(text) in texts(page, "#slots dd")
    assert {"🦩", "🦚"} & set(texts(page, "#answer .token:not(.forced)"))
    assert page.locator("main :is(img, b)").count() == 0
    enter(page, "Schema", {"properties": {MARKUP: {"type": "string"}}})
    expect(page.locator(".findings")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0


def test_the_key_is_asked_for_used_and_never_kept(visit, guarded):
    page = visit(guarded.url)
    expect(page.locator("#connection")).to_have_text("This server needs an API key.")
    enter(page, "Regex", YES_OR_NO)
    for key, complaint in (("wrong", "The API key is wrong."), ("“quoted”", "not plain ASCII")):
        page.fill("#key", key)
        run(page, "Failed")
        expect(page.locator("#connection")).to_contain_text(complaint)
        expect(page.locator("#key")).to_be_focused()
    page.fill("#key", f" {KEY} ")
    expect(page.locator("#model")).to_have_value(MODEL)
    assert re.fullmatch(YES_OR_NO, run(page))
    assert page.text_content("#connection") == ""
    assert page.text_content("#saved").startswith(f"{page.text_content('#drafted')} of ")
    assert KEY not in f"{page.url} {page.context.storage_state()} {page.evaluate('JSON.stringify(sessionStorage)')}"


def test_the_copied_code_sends_the_same_request(visit, guarded, tmp_path):
    # JavaScript's own JSON would put the key "1" first, and round the number.
    schema = closed(**{"b": {"type": "boolean"}, "1": {"const": 2**63 + 1}, "true": {"const": None}})
    prompt = "It's \"$HOME\" `touch ran` $(touch ran) \\n\t\x1b\u202e 😀 '''\nJSON\n!!"
    page = visit(guarded.url)
    page.fill("#key", KEY)
    expect(page.locator("#model")).to_have_value(MODEL)
    enter(page, "Schema", schema, prompt)
    shown = run(page)
    assert shown.endswith(f'"1": {2**63 + 1}, "true": null}}')

    printed = {}
    for name, interpreter in (("curl", "sh"), ("Python", sys.executable)):
        page.get_by_role("button", name=f"Copy as {name}").click()
        expect(page.locator("#copied")).to_have_text("Copied")
        code = page.evaluate("navigator.clipboard.readText()")
        assert KEY not in code
        variables = {**os.environ, "STRICTSERVE_API_KEY": KEY}
        printed[name] = subprocess.check_output([interpreter, "-c", code], cwd=tmp_path, env=variables, text=True)
        page.evaluate("delete Clipboard.prototype.writeText")  # As over plain HTTP.
    assert json.loads(printed["curl"])["choices"][0]["message"]["content"] == printed["Python"].strip() == shown
    assert list(tmp_path.iterdir()) == []
    from_page, *copied = [body for body in map(json.loads, filter(None, guarded.bodies)) if "messages" in body][-3:]
    assert from_page["messages"] == [{"role": "user", "content": prompt}]
    assert [{**body, "stream": True, "logprobs": True, "top_logprobs": 2} for body in copied] == [from_page] * 2


def test_the_keyboard_alone_works_it_on_a_narrow_screen(page):
    page.set_viewport_size({"width": 320, "height": 640})
    expect(page.locator("#model")).to_have_value(MODEL)
    keyboard = page.keyboard

    def tab_to(*names):
        for name in names:
            keyboard.press("Tab")
            expect(page.locator(":focus")).to_have_accessible_name(name, timeout=2000)

    tab_to("Model", "API key", "Example", "Schema")
    keyboard.press("ArrowRight")
    tab_to("Regular expression")
    keyboard.press("ControlOrMeta+A")
    keyboard.insert_text("unbroken" * 8 + "(yes|no)\n")
    tab_to("Prompt", "Temperature", "Max tokens", "Finish within the limit", "Run")
    keyboard.press("ControlOrMeta+Enter")
    assert re.fullmatch("(unbroken){8}(yes|no)", outcome(page))
    expect(page.locator("#answer")).to_be_in_viewport()
    tab_to("The answer's tokens", "Copy as curl")
    keyboard.press("Enter")
    expect(page.locator("#snippet")).to_contain_text("unbroken")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_users_work_survives_examples_other_kinds_a_reload_and_back(page, server):
    mine = '{"enum": ["mine"]}'
    page.fill("#source", mine)
    for last in "12":
        page.select_option("#example", label="A schema with mistakes")
        page.locator("#source").press_sequentially(last)
    page.select_option("#example", label="Your own")
    assert page.input_value("#source") == mine
    page.select_option("#example", label="A date")
    page.select_option("#example", label="Your own")
    assert (page.input_value("#source"), page.is_checked("[value=schema]")) == (mine, True)

    page.reload()
    expect(page.locator("#source")).to_have_value(mine)
    page.goto(f"{server.url}/health")
    page.go_back()
    expect(page.locator("#source")).to_have_value(mine)
    edits = set()
    for name in ("(your edit)", "(your edit 2)"):
        page.select_option("#example", label=f"A schema with mistakes {name}")
        edits.add(page.input_value("#source"))
    assert len(edits) == 2

    page.select_option("#example", label="Quote the input")
    page.fill("#source", '{"enum": ["pasted last"]}')
    page.select_option("#example", label="A date")
    page.select_option("#example", label="Your own")
    assert "pasted last" in page.input_value("#source")
    page.select_option("#example", label="Your earlier schema")
    assert page.input_value("#source") == mine


def test_the_options_survive_a_reload(page):
    page.select_option("#model", UPSTREAM_MODEL)
    page.fill("#temperature", "0.7")
    page.fill("#limit", "")
    page.uncheck("#close")
    page.check("#score")
    for _ in range(2):
        page.reload()
        expect(page.locator("#model")).to_have_value(UPSTREAM_MODEL)
        assert (page.input_value("#temperature"), page.input_value("#limit")) == ("0.7", "")
        assert (page.is_checked("#close"), page.is_checked("#score")) == (False, True)


def test_the_example_that_quotes_the_input_has_no_warning(page):
    page.select_option("#example", label="Quote the input")
    expect(page.locator("#report-body")).not_to_contain_text("/works_nights")
    expect(page.locator("#report-body")).to_contain_text("shortest answer")
    assert "source" not in page.text_content("#report-body") + page.text_content("#source-warning")


def test_a_verdict_goes_when_it_no_longer_holds(page):
    page.route("**/schemas/check", lambda route: route.abort())
    enter(page, "Schema", {"type": "boolean"})
    expect(page.locator("#report-body")).to_have_text("The server cannot be reached.")
    page.unroute_all()
    page.dblclick("#run")
    outcome(page)
    expect(page.locator("#enforcement")).to_have_text("Enforced exactly")

    page.locator("#answer").press("ArrowRight")
    expect(page.locator("#token-detail")).to_contain_text("%, against")
    page.fill("#source", '{"type": "null"}')
    expect(page.locator("#status")).to_have_text("Constraint edited since")


def test_a_silent_server_is_called_silent(page):
    page.evaluate("() => { const real = setInterval; window.setInterval = (call, ms) => real(call, ms / 200); }")
    held = []
    page.route(f"**{CHAT}", lambda route: held.append(route))
    page.click("#run")
    expect(page.locator("#status")).to_contain_text("Silent for")
    held[0].abort()
    outcome(page, "Failed")
    assert page.text_content("#answer-note") == ""


def test_a_schema_that_cannot_be_used_is_marked_under_the_editor(page):
    page.set_viewport_size({"width": 375, "height": 667})
    page.fill("#source", '{"type": "integer", "minimum": 2, "maximum": 1}')
    expect(page.locator("#source")).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#source-error")).to_be_in_viewport()
    run(page, "Failed")
    page.locator("#source-error button").click()
    assert selection(page) in ('"minimum"', '"maximum"')

    page.fill("#source", '{"type": "integer",\n "minimun": 2}')
    expect(page.locator("#source-warning")).to_contain_text("Did you mean `minimum`?")
    expect(page.locator("#source-warning")).to_be_in_viewport()
    page.get_by_role("button", name="See line 2").click()
    assert selection(page) == '"minimun"'
    page.fill("#source", '{"title": "NaN",\n "maximum": NaN}')
    page.get_by_role("button", name="Go to line 2").click()
    assert selection(page) == "N"

    page.fill("#source", json.dumps(response_format(PET)).replace('"schema"', '"shema"'))
    expect(page.locator("#source-error")).to_contain_text("'shema', which looks like 'schema'")
    assert page.text_content("#enforcement") == "Not checked"
    assert run(page, "Failed") == ""
