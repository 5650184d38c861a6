"""A repair worker's calls."""

from typing import Any

from strictserve.features.upstream.repair import json_repair, prose
from strictserve.features.upstream.repair.documents import containers
from strictserve.features.upstream.repair.outcomes import Repair, Room
from strictserve.features.upstream.repair.text_repair import TextRepair
from strictserve.features.upstream.repair.values import spell
from strictserve.workers.checking import Checker
from strictserve.workers.compiling import shared_compiler
from strictserve_grammar import Vocabulary

_MAX_CALLS = 128


class RepairWorker:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = shared_compiler(vocabulary, keeps_grammars=True)
        self._json = json_repair.JsonRepairer(self._compiler)
        self._compiler.regex("a")  # Set-up that happens on first use must not count against a caller's time.
        self.check = Checker()
        self.assemble = json_repair.assemble

    def __call__(self, step: str, *arguments: Any) -> Any:
        return getattr(self, step)(*arguments)

    def repair(
        self, kind: str, source: str, text: str, is_cut: bool, room: Room, may_refuse: bool, wary: bool = False
    ) -> Repair:
        """For an original that is not valid. Raises Refusal, NoRoom or ConstraintError."""
        if kind == "json_schema":
            return self._json.repair(source, text, is_cut, room, may_refuse, wary)

        def is_valid(answer: str) -> bool:
            return self.check(source, answer, kind)[0] is None

        return TextRepair(self._compiler, kind, source, is_valid, text, room).repair(is_cut, may_refuse)

    def calls_in(self, text: str, is_cut: bool) -> list[tuple[str, str]]:
        """The names and arguments of calls that a model wrote as text."""
        found = containers(text, is_cut)
        values = [value for each in found for value in (each.value if isinstance(each.value, list) else [each.value])]
        calls = [call for value in values if (call := _as_call(value))]
        around = f"{text[: found[0].start]}\n{text[found[-1].end :]}" if found else text
        if prose.is_refusal(around[prose.after_thinking(around) :], has_answer=bool(found)):
            raise prose.Refusal(text)
        return calls[:_MAX_CALLS]


def _as_call(value: Any) -> tuple[str, str] | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        return None
    arguments = value.get("arguments", value.get("parameters"))
    if arguments is None:
        return None
    text = arguments if isinstance(arguments, str) else spell(arguments)
    return value["name"].encode(errors="replace").decode(), text.encode(errors="backslashreplace").decode()
