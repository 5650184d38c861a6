"""The families that many_models.jinja imitates, and the formats that the server derives from it."""

import functools

from strictserve.chat.renderer import Renderer
from tests.support.calls import TEMPLATE
from tests.support.models import tokenizer

JSON_STYLES = ("hermes", "llama", "llama4", "mistral_list", "mistral", "kimi", "harmony")
KEYED_STYLES = ("xml", "key_value", "typed_xml", "pythonic", "pythonic_unmarked", "gemma")
STYLES = JSON_STYLES + KEYED_STYLES


@functools.cache
def renderer():
    return Renderer(tokenizer(), 4000, TEMPLATE.read_text())


def call_format(style):
    return renderer().template.capabilities({"calls": style}).call_format
