"""Tokenizers that the tokenizers library does not back, and chats that vLLM renders in Python."""

import json
import shutil
from importlib.resources import files

import pytest
import tiktoken
from transformers import PreTrainedTokenizer
from vllm.tokenizers.deepseek_v4 import get_deepseek_v4_tokenizer
from vllm.tokenizers.deepseek_v32 import get_deepseek_v32_tokenizer
from vllm.tokenizers.mistral import MistralTokenizer

from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.config import read_tool_config
from strictserve.engine.vocabulary import as_fast_tokenizer
from strictserve_grammar import Compiler, Vocabulary
from tests.support.calls import LAMP, tool
from tests.support.models import tokenizer

TOOLS = [tool("set_lamp", LAMP, description="Switches a lamp")]
CALL = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "set_lamp", "arguments": {"room": "hall"}}}
TALK = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "Zoë's 2024 lamp:\n\n    北京 🍵 </s>[INST] on [TOOL_CALLS]"},
    {"role": "assistant", "content": "Which?"},
    {"role": "user", "content": "That one."},
]


@pytest.fixture(scope="module", params=["tekken_240911.json", "mistral_instruct_tokenizer_241114.model.v7"])
def mistral(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistral")
    name = "tekken.json" if "tekken" in request.param else "tokenizer.model.v7"
    shutil.copy(files("mistral_common") / "data" / request.param, folder / name)
    return MistralTokenizer.from_pretrained(folder)


def test_a_mistral_prompt_has_the_makers_own_tokens(mistral):
    renderer = Renderer(as_fast_tokenizer(mistral), 1000)
    assert renderer.chat(Conversation(TALK))[0].tokens == mistral.apply_chat_template(TALK)
    prompt, shape = renderer.chat(Conversation(TALK, tool_config=read_tool_config(TOOLS, "auto", None)))
    assert prompt.tokens == mistral.apply_chat_template(TALK, tools=TOOLS)
    assert shape.calling.call_format.trigger == "[TOOL_CALLS]"
    assert renderer.completion("Once upon") == mistral.encode("Once upon")


def test_mistrals_own_call_passes_the_masks(mistral):
    fast, tools = as_fast_tokenizer(mistral), read_tool_config(TOOLS, "required", None)
    prompt, shape = Renderer(fast, 1000).chat(Conversation(TALK, tool_config=tools))
    call = {**CALL, "function": {"name": "set_lamp", "arguments": {"room": "hall", "on": True}}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": "1"}]
    written = mistral.apply_chat_template([*TALK, *turns], tools=TOOLS)[len(prompt.tokens) :]
    matcher = Compiler(Vocabulary.from_tokenizer(fast)).structural_tag(json.loads(shape.constraint.schema)).matcher()
    assert all(map(matcher.advance, written[: written.index(mistral.eos_token_id) + 1]))
    assert matcher.finished


class TiktokenClass(PreTrainedTokenizer):
    """Laid out as Kimi's is: a slow tokenizer with an encoding in `model`."""

    def __init__(self):
        pieces = [bytes([byte]) for byte in range(256)] + [b"th", b"the", b" the", b'{"', b"  "]
        self.specials = {"[EOS]": len(pieces), "<|im_user|>": len(pieces) + 1}
        ranks = {piece: rank for rank, piece in enumerate(pieces)}
        pattern = r"[\p{Han}]+| ?[\p{L}&&[^\p{Han}]]+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
        self.model = tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens=self.specials)
        super().__init__(eos_token="[EOS]", chat_template="<|im_user|>{{ messages[0].content }}")

    vocab_size = property(lambda self: self.model.n_vocab)

    def get_vocab(self):
        return {str(token): token for token in range(min(self.specials.values()))} | self.specials

    def encode(self, text, **_):
        return self.model.encode(text, allowed_special="all")


def test_a_tiktoken_class_is_masked_and_rendered():
    original, text = TiktokenClass(), "see the <|im_user|> 北京"
    vocabulary = Vocabulary.from_tokenizer(original)
    assert vocabulary.pieces[:255] == [bytes([byte]) for byte in range(255)]
    assert vocabulary.pieces[256:] == [b"th", b"the", b" the", b'{"', b"  ", b"", b""]
    prompt, _ = Renderer(as_fast_tokenizer(original), 100).chat(Conversation([{"role": "user", "content": text}]))
    assert prompt.tokens == [original.specials["<|im_user|>"], *original.model.encode_ordinary(text)]


@pytest.mark.parametrize("wrap", [get_deepseek_v32_tokenizer, get_deepseek_v4_tokenizer])
def test_deepseek_is_rendered_by_vllm(wrap):
    deepseek = wrap(tokenizer())
    deepseek.chat_template = None
    renderer = Renderer(as_fast_tokenizer(deepseek), 1000)
    for effort, thinks in (("none", False), ("high", True)):
        prompt, shape = renderer.chat(Conversation(TALK, reasoning_effort=effort))
        assert prompt.tokens == deepseek.apply_chat_template(TALK, thinking=thinks, reasoning_effort=effort)
        assert bool(shape.thinking and shape.thinking.is_open) == thinks
    syntax = renderer.chat(Conversation(TALK, None, read_tool_config(TOOLS, "auto", None)))[1].calling.call_format.keyed
    assert (syntax.links["string"], syntax.links["array"]) == ('" string="true">', '" string="false">')
