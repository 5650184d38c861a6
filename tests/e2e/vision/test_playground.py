"""The playground before a server that has a key and can see. It is the last test here, since it stops that server."""

import base64
import json

from playwright.sync_api import expect

from tests.e2e.browser import enter, outcome, run
from tests.e2e.vision.reference import KEY
from tests.support.receipts import receipt, saved

SEND = """([kind, data]) => {
  const transfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(data), (each) => each.charCodeAt(0));
  transfer.items.add(new File([bytes], `${kind}.png`, { type: "image/png" }));
  const Kind = kind === "drop" ? DragEvent : ClipboardEvent;
  document.dispatchEvent(new Kind(kind, { dataTransfer: transfer, clipboardData: transfer }));
}"""


def test_the_key_an_image_and_a_shutdown(visit, server):
    page = visit(f"{server.url}/")
    expect(page.locator("#connection")).to_have_text("This server needs an API key.")
    (other, other_truth), (image, truth) = receipt(1), receipt(4)
    for kind, picture in (("paste", other), ("drop", image)):
        page.evaluate(SEND, [kind, base64.b64encode(saved(picture)).decode()])
    page.get_by_role("button", name="Remove paste.png").click()
    expect(page.get_by_role("img", name="drop.png")).to_be_visible()
    enter(page, "Schema", {"enum": [other_truth["shop_name"], truth["shop_name"]]}, "What is the name of the shop?")
    page.fill("#key", "wrong")
    run(page, "Failed")
    expect(page.locator("#connection")).to_have_text("The API key is wrong.")
    page.fill("#key", KEY)
    page.press("#key", "Enter")
    assert json.loads(outcome(page)) == truth["shop_name"]

    page.get_by_role("button", name="Remove drop.png").click()
    enter(page, "Regex", "([a-z] ){900}")
    page.uncheck("#close")
    page.fill("#limit", "250")
    page.click("#run")
    expect(page.locator("#answer .token").first).to_be_visible()
    server.process.terminate()
    outcome(page, "Failed")
    assert "shutting down" in page.text_content("#answer-error")
