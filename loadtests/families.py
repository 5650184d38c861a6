"""Holds real chat templates' own renderings to our masks, and reads them back. No weights are needed.

A template comes without its tokenizer, so each gets a small one that is trained on its renderings, with its marks as
special tokens.
"""

import argparse
import asyncio
import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from os.path import commonprefix
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from tqdm import tqdm
from transformers import TokenizersBackend

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.config import read_tool_config
from strictserve.chat.tools.formats import PLAIN
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, FreeEnding, Message
from strictserve.serving.output_parser import OutputParser
from strictserve.serving.output_validator import OutputValidator
from strictserve.workers.pools import validation_pool
from strictserve_grammar import Compiler, Vocabulary

FAMILIES = {
    "Qwen 2.5, 3, QwQ": r"qwen-?(2.5|2_5|3(?![._]\d|.coder)|qwq)",
    "Qwen3-Coder, Qwen 3.5 and later": r"qwen3([._]\d|.coder)",
    "Llama 3": r"^(meta-llama|llama3)",
    "Mistral": r"mistral",
    "Gemma 4": r"gemma",
    "DeepSeek R1, V3, V3.1": r"deepseek(?!.*(v3\.2|v4$|v4[-_]))|deepseekv3",
    "DeepSeek V3.2, V4": r"deepseek",
    "GLM": r"glm",
    "Kimi": r"kimi",
    "MiniMax": r"minimax",
    "Nemotron": r"nemotron",
    "LFM": r"lfm",
    "gpt-oss": r"gpt.?oss",
    "Others": "",
}
_MARK = re.compile(r'<\|"\|>|<[^<>\s"=]{2,40}>|\[/?[A-Z_]{3,20}\]|\[e~\[|\uff5cDSML\uff5c')
_END_MARK = re.compile(
    r"(?i)im_end|eot|eom_id|end_of_(turn|text|msg)|end.of.sentence|eos|</s>|<turn\||<\|(return|calls?)\||"
    r"<\|tool_response>|role_end|</assistant>|end_sampling|special_12|message_sep|assistant_end|<sep>|\[e~\["
)

_QUESTION, _THOUGHT, _ANSWER = "What of Zug?", "I should look it up.", "It is mild."
_PLACE = {"lat": {"type": "number"}, "name": {"type": "string"}}
_PROPERTIES: dict[str, Any] = {
    "city": {"type": "string", "maxLength": 40},
    "days": {"type": "integer", "minimum": 1},
    "postcode": {"type": "string", "pattern": "^[0-9]+$"},
    "metric": {"type": "boolean"},
    "fields": {"type": "array", "items": {"enum": ["rain", "wind"]}},
    "near": {"type": "object", "properties": _PLACE, "required": list(_PLACE)},
}
_SCHEMAS = {
    "get_weather": {name: schema | {"description": "A detail"} for name, schema in _PROPERTIES.items()},
    "get_weather_map": {"zoom": {"type": "number", "description": "A detail"}},
}
_TOOLS: list[Any] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Looks outdoors",
            "parameters": {"type": "object", "properties": properties, "required": list(properties)[:2]},
        },
    }
    for name, properties in _SCHEMAS.items()
]
_WEATHER = {
    "city": "Zürich <b> & {Zug}",
    "near": {"lat": 47.5, "name": "the lake"},
    "days": 3,
    "fields": ["wind", "rain"],
    "metric": True,
    "postcode": "6300",
}
_CALLS = [("get_weather", _WEATHER), ("get_weather_map", {"zoom": 1.5})]
_CASES = {"text": [], "call": _CALLS[:1], "parallel": _CALLS}


@dataclass
class Result:
    name: str
    style: str = "plain"
    thinking: str = ""
    has_tools: bool = False
    passed: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    lost: str = ""

    @property
    def conforms(self) -> bool:
        return "call" in self.passed and not self.problems

    @property
    def family(self) -> str:
        return next(family for family, pattern in FAMILIES.items() if re.search(pattern, self.name.lower()))


class Template:
    """Renders with transformers alone, so that nothing here rests on how the server probes a template."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tokenizer = _trained(["a"], [])
        texts = [self.turn(calls, True, {"enable_thinking": True}) for calls in _CASES.values()]
        texts.append(self.rendered([{"role": "user", "content": _QUESTION}], add_generation_prompt=True))
        marks = sorted({mark for text in texts for mark in _MARK.findall(text.rpartition(_QUESTION)[2])} - {"<b>"})
        self.tokenizer = _trained(texts, marks)
        self.end_marks = ["</s>", *filter(_END_MARK.search, marks)]
        self.vocabulary = Vocabulary.from_tokenizer(
            self.tokenizer, None, self.tokenizer.convert_tokens_to_ids(self.end_marks)
        )
        self.has_tools = any("Looks outdoors" in text or "get_weather" in text for text in texts)

    def rendered(self, messages: list[Message], **options: Any) -> str:
        try:
            options |= {"chat_template": self.source, "tokenize": False, "tools": _TOOLS}
            return str(self.tokenizer.apply_chat_template(messages, **options))
        except Exception:
            return ""

    def turn(self, calls: list[Any], thinks: bool, options: dict[str, Any]) -> str:
        """Templates want one of several forms of a call. Empty if it shows these calls in none."""
        found = []
        for is_named, as_text, nothing in product((False, True), (False, True), ("", None)):
            stated = [
                {
                    "id": f"functions.{name}:{index}" if is_named else f"abcdefgh{index}",
                    "type": "function",
                    "function": {
                        "name": name,
                        "arguments": json.dumps(value, ensure_ascii=False) if as_text else value,
                    },
                }
                for index, (name, value) in enumerate(calls)
            ]
            message: Message = {"content": nothing, "tool_calls": stated} if calls else {"content": _ANSWER}
            message |= dict.fromkeys(("reasoning", "reasoning_content", "thinking"), _THOUGHT) if thinks else {}
            text = self.rendered([{"role": "user", "content": _QUESTION}, {"role": "assistant", **message}], **options)
            wanted = [word for name, value in calls for word in (name, *value)] or [_ANSWER]
            if all(word in text.rpartition(_QUESTION)[2] for word in wanted):
                found.append(text)
            if found and (nothing is None or not calls):
                break
        return min(found, key=len, default="")


def _trained(texts: list[str], marks: list[str]) -> Any:
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=700, show_progress=False, initial_alphabet=alphabet)
    )
    backend.add_special_tokens(["<s>", "</s>", *marks])
    return TokenizersBackend(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


class Checker:
    def __init__(self, path: Path, validator: OutputValidator) -> None:
        self._template = template = Template(path.read_text())
        self._renderer = Renderer(template.tokenizer, 100_000, template.source, vocabulary=template.vocabulary)
        self._compiler, self._validator = Compiler(template.vocabulary), validator
        self._result = Result(path.stem, has_tools=template.has_tools)

    async def run(self) -> Result:
        result = self._result
        result.lost = self._lost()
        for case, written, shape, thinks in self._own_renderings() if result.has_tools else ():
            assert shape.calling
            if shape.calling.call_format is PLAIN:
                break
            result.style = shape.calling.call_format.style
            result.thinking = shape.thinking.tags.start if shape.thinking else result.thinking
            if problem := await self._problem(written, shape, _CASES[case], thinks):
                result.problems.append(f"{case}: {problem}")
            else:
                result.passed |= {case, *["thought"] * thinks}
        return result

    def _chat(self, messages: list[Message], **fields: Any) -> tuple[str, OutputFormat]:
        tools = read_tool_config(_TOOLS, "auto", None)
        prompt, shape = self._renderer.chat(Conversation(messages, tool_config=tools, **fields))
        return self._template.tokenizer.decode(prompt.tokens), shape

    def _lost(self) -> str:
        """What a conversation with two system messages, a call and its result loses on the way to the prompt."""
        call = {"id": "call_1", "type": "function", "function": {"name": "get_weather", "arguments": {"city": "Bern"}}}
        messages: list[Message] = [
            {"role": "system", "content": "Rule one"},
            {"role": "system", "content": "Rule two"},
            {"role": "user", "content": "Query one"},
            {"role": "assistant", "content": "Remark one", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Result one"},
            {"role": "assistant", "content": "Remark two"},
            {"role": "system", "content": "Rule three"},
            {"role": "user", "content": "Query two"},
        ]
        try:
            text = self._chat(messages)[0]
        except ApiError:
            return "refused"
        wanted = ["Bern", "Looks outdoors", *(message["content"] for message in messages)]
        return ", ".join(word for word in wanted if word not in text)

    def _own_renderings(self) -> Iterator[tuple[str, str, OutputFormat, bool]]:
        """What the model would write in each case, with its thinking on and off."""
        seen = set()
        for effort in (None, "high", "none") if self._result.lost != "refused" else ():
            prompt, shape = self._chat([{"role": "user", "content": _QUESTION}], reasoning_effort=effort)
            options = self._renderer.template.effort_options(effort) if effort else {}
            for case, thinks in product(_CASES, (True, False)):
                turn = self._template.turn(_CASES[case], thinks, options).rpartition(_QUESTION)[2]
                if turn and thinks == (_THOUGHT in turn) and (case, thinks, prompt[-60:]) not in seen:
                    seen.add((case, thinks, prompt[-60:]))
                    if written := _written(prompt.rpartition(_QUESTION)[2], turn, shape, thinks):
                        yield (
                            case,
                            re.split("|".join(map(re.escape, self._template.end_marks)), written)[0],
                            shape,
                            thinks,
                        )

    async def _problem(self, written: str, shape: OutputFormat, calls: list[Any], thinks: bool) -> str | None:
        assert shape.constraint
        vocabulary, tokenizer = self._template.vocabulary, self._template.tokenizer
        tokens = tokenizer.encode(written, add_special_tokens=False)
        matcher = self._compiler.constraint(shape.constraint.kind, json.loads(shape.constraint.schema), "any").matcher()
        for place, token in enumerate([*tokens, vocabulary.end_tokens[0]]):
            if not (int(matcher.mask()[token >> 5]) >> (token & 31) & 1 and matcher.advance(token)):
                return (
                    f"masked at {tokenizer.decode(tokens[:place])[-40:]!r} + {tokenizer.decode(tokens[place:])[:30]!r}"
                )

        parser = OutputParser(shape, FreeEnding(), self._validator, vocabulary.text_bytes)
        try:
            pieces = [*map(Delta, written), Delta(finish_reason="stop")]
            answer = Delta.joined([await parser.parse(piece) for piece in pieces])
        except ApiError as error:
            return str(error)
        arguments: dict[Any, str] = defaultdict(str)
        for piece in answer.calls:
            arguments[piece.call] += piece.text
        read = (
            answer.reasoning.strip(),
            answer.text.strip(),
            [(call.name, json.loads(text)) for call, text in arguments.items()],
        )
        return None if read == (_THOUGHT * thinks, _ANSWER * (not calls), calls) else f"read as {read}"


def _written(prompt: str, turn: str, shape: OutputFormat, thinks: bool) -> str:
    """The turn, less what the prompt holds of it. Empty if it cannot follow this prompt."""
    thinking = shape.thinking
    if thinking and thinking.is_open:
        if thinks:
            return turn[turn.index(_THOUGHT) :]
        # An earlier turn without its thought is not what the model wrote, so it gets an empty one.
        before, end, after = _after_shared(prompt, turn).partition(thinking.tags.end)
        return thinking.tags.end + thinking.tags.gap + (after if end else before).lstrip()
    if turn.startswith(prompt):
        return turn.removeprefix(prompt)
    if thinks:
        return _after_shared(prompt, turn) if thinking and thinking.tags.start not in prompt else ""
    last_mark = "".join(_MARK.findall(prompt)[-1:])  # It closes an empty thought, which a turn may write otherwise.
    rest = _after_shared(prompt, turn)
    return rest.partition(last_mark)[2].lstrip() if last_mark and last_mark in rest[:40] else rest


def _after_shared(prompt: str, turn: str) -> str:
    length = len(commonprefix([prompt, turn]))  # noqa: RUF071
    return turn[next((mark.start() for mark in _MARK.finditer(turn) if mark.start() < length < mark.end()), length) :]


async def check(paths: list[Path]) -> list[Result]:
    pool = validation_pool()
    validator = OutputValidator(pool)
    try:
        return [await Checker(path, validator).run() for path in tqdm(paths, disable=None)]
    finally:
        await pool.close()


def report(results: list[Result]) -> Iterator[str]:
    with_tools = [result for result in results if result.has_tools]
    yield "| Family | Conform | Arguments | Thinking | Parallel calls |\n|---|---|---|---|---|"
    for family in FAMILIES:
        members = [result for result in with_tools if result.family == family]
        good = [result for result in members if result.conforms]
        styles, marks = (sorted({getattr(result, name) for result in good} - {""}) for name in ("style", "thinking"))
        thinking = (
            f"{len(marks)} kinds" if len(marks) > 3 else ", ".join(f"`{mark}`" for mark in marks).replace("|", "\\|")
        )
        parallel = sum("parallel" in result.passed for result in good)
        yield f"| {family} | {len(good)} of {len(members)} | {', '.join(styles)} | {thinking} | {parallel} |"
    count = sum(result.conforms for result in with_tools)
    yield f"\n{count} of {len(with_tools)} templates with tools conform ({count / max(len(with_tools), 1):.1%})."
    for result in with_tools:
        if not result.conforms:
            cause = "gets the plain format" if result.style == "plain" else "writes no call of its own"
            yield f"  {result.name}: {result.problems[0] if result.problems else cause}"
    yield f"\n{sum(not result.lost for result in results)} of all {len(results)} templates show every message."
    yield from (f"  {result.name}: {result.lost}" for result in results if result.lost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="trl/chat_templates, and llama.cpp's models/templates")
    parser.add_argument("--only", default="", metavar="REGEX", help="the templates whose names match")
    options = parser.parse_args()
    logging.getLogger("strictserve").setLevel(logging.ERROR)
    # trl's copies for training differ from the others only in marks for the loss.
    paths = [
        path for folder in options.folders for path in sorted(folder.glob("*.jinja")) if "_training" not in path.name
    ]
    print(*report(asyncio.run(check([path for path in paths if re.search(options.only, path.name)]))), sep="\n")


if __name__ == "__main__":
    main()
