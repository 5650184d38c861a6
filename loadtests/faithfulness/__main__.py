"""Prints a table of counts, and then every answer that differs.

Answers are kept in a folder and computed once. Delete strictserve's file there after a change to the server.
"""

import argparse
import json
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jsonschema

from loadtests import slots
from loadtests.contenders import OURS, STOCK, shared_engine_flags
from loadtests.faithfulness.asking import Asker, Json, value_of
from loadtests.faithfulness.cases import HABITS, STRING, TASKS, TYPED_VALUES, TypedValue, record
from tests.support.servers import SMALL_MEMORY, unwind_on_sigterm

SAME_PROMPT = f"{OURS}, same prompt"
_PARTS = ("habits", "typed", "slots")
_EXAMPLE = " Write it as YYYY-MM-DD, such as 2001-03-25 for 25 March 2001."


def constrained(messages: list[Json], schema: Json, max_tokens: int = 64, **fields: Any) -> Json:
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return {"messages": messages, "response_format": response_format, "max_tokens": max_tokens, **fields}


@dataclass
class Run:
    options: argparse.Namespace
    table: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    differences: list[str] = field(default_factory=list)
    valid: list[tuple[str, list[Json], Json, Any]] = field(default_factory=list)
    """Each unconstrained answer that was valid: its habit, messages, schema and value."""

    def habits(self, name: str, asker: Asker) -> None:
        if not self.valid:
            self._find_valid(asker)
        columns = {STOCK: {}} if name == STOCK else {SAME_PROMPT: {"schema_in_prompt": False}, OURS: {}}
        for column, fields in columns.items():
            answers = asker.ask([constrained(messages, schema, **fields) for _, messages, schema, _ in self.valid])
            kept = defaultdict(list)
            for (habit, _, _, value), answer in zip(self.valid, answers, strict=True):
                kept[habit].append(value_of(answer) == value)
                if not kept[habit][-1]:
                    self.differences.append(f"{column}, {habit}: {json.dumps(value)} became {answer['content']!r}")
            for habit, outcomes in {**kept, "all": [each for some in kept.values() for each in some]}.items():
                self._count(f"Answers kept: {habit}", column, outcomes)

    def typed(self, name: str, asker: Asker) -> None:
        def ask(cases: list[TypedValue], is_typed: bool, more: str = "") -> list[Any]:
            schemas = [record(each.kind, **{each.kind: each.schema if is_typed else STRING}) for each in cases]
            bodies = [
                constrained(_extract(each, more), schema, 40) for each, schema in zip(cases, schemas, strict=True)
            ]
            return [
                (value_of(answer) or {}).get(each.kind) for each, answer in zip(cases, asker.ask(bodies), strict=True)
            ]

        strings = zip(TYPED_VALUES, ask(TYPED_VALUES, False), strict=True)
        right = [case for case, text in strings if _is_copied(str(text), case)]
        values = list(zip(right, ask(right, True), strict=True))
        self.differences += [f"{name}: {case.written} became {got}" for case, got in values if not case.is_kept(got)]
        dates = [case for case in right if case.kind == "date"]
        self._count("Dates that keep their year", name, [_has_year(*pair) for pair in values if pair[0] in dates])
        for kind in ("date", "time", "total"):
            self._count(f"Whole {kind}s kept", name, [case.is_kept(got) for case, got in values if case.kind == kind])
        if name == STOCK:  # Two cheaper cures, tried under plain masks.
            shown = zip(dates, ask(dates, True, _EXAMPLE), strict=True)
            self._count("Whole dates kept, with an example shown", name, [case.is_kept(got) for case, got in shown])
            rests = zip(dates, asker.ask(list(map(_after_first_digit, dates))), strict=True)
            outcomes = [case.is_kept(case.meant[0] + rest["content"]) for case, rest in rests]
            self._count("Whole dates kept, given the right first digit", name, outcomes)

    def slots(self, name: str, asker: Asker) -> None:
        cases = [
            (task, case) for task in slots.read_tasks(self.options.slots, self.options.cases) for case in task.cases
        ]
        answers = asker.ask([constrained(task.messages(case["text"]), task.schema(), 96) for task, case in cases])
        score = slots.micro_f1(
            (value_of(answer), case["gold"]) for answer, (_, case) in zip(answers, cases, strict=True)
        )
        self.table[f"Micro F1 on {len(cases)} texts"][name] = f"{score:.3f}"

    def _find_valid(self, asker: Asker) -> None:
        cases = [
            (habit, task.messages(habit, text), task.schema)
            for habit in HABITS
            for task in TASKS.values()
            for text in task.texts[: self.options.texts]
        ]
        values = map(value_of, asker.ask([{"messages": messages, "max_tokens": 56} for _, messages, _ in cases]))
        pairs = zip(cases, values, strict=True)
        self.valid = [
            (*case, value) for case, value in pairs if jsonschema.Draft202012Validator(case[2]).is_valid(value)
        ]

    def _count(self, row: str, column: str, outcomes: list[bool]) -> None:
        self.table[row][column] = f"{sum(outcomes)} of {len(outcomes)}"


def _turns(instructions: str, text: str) -> list[Json]:
    return [{"role": "system", "content": instructions}, {"role": "user", "content": text}]


def _extract(case: TypedValue, more: str = "") -> list[Json]:
    return _turns(f"Extract the {case.kind}.{more}", case.text)


def _is_copied(text: str, case: TypedValue) -> bool:
    """A copy may leave out a currency or a weekday, but no digit."""
    has_digits = list(filter(str.isdigit, text)) == list(filter(str.isdigit, case.written))
    return case.is_kept(text) or (has_digits and text.strip() in case.written)


def _has_year(case: TypedValue, value: Any) -> bool:
    return str(value).startswith(case.meant[:4])


def _after_first_digit(case: TypedValue) -> Json:
    """The best that going back to the value's start could do."""
    return {
        "messages": [*_extract(case), {"role": "assistant", "content": f'{{"date": "{case.meant[0]}'}],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "structured_outputs": {"regex": r"[0-9]{3}-[01][0-9]-[0-3][0-9]"},
        "max_tokens": 12,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.faithfulness", description=__doc__)
    parser.add_argument("answers", type=Path, help="the folder for answers and logs")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--slots", type=Path, help="slot-filling tasks; without them there is no F1")
    parser.add_argument("--texts", type=int, default=5, help="for each task and habit, up to 5")
    parser.add_argument("--cases", type=int, default=20, help="for each slot-filling task")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--only", choices=(STOCK, OURS), help="one server, which gives the free answers too")
    options = parser.parse_args()
    options.answers.mkdir(parents=True, exist_ok=True)
    unwind_on_sigterm()

    run, flags = Run(options), shared_engine_flags(["--max-model-len", "2048", *SMALL_MEMORY])
    for name in (options.only,) if options.only else (STOCK, OURS):
        with ExitStack() as stack:
            asker = Asker(stack, name == STOCK, options.model, flags, options.answers)
            for part in options.parts:
                if part != "slots" or options.slots:
                    getattr(run, part)(name, asker)

    columns = (OURS, SAME_PROMPT, STOCK)
    print(f"| {options.model} | {' | '.join(columns)} |\n|---|---|---|---|")
    for row, cells in run.table.items():
        print(f"| {row} | {' | '.join(cells.get(column, '') for column in columns)} |")
    print("", *run.differences, sep="\n")


if __name__ == "__main__":
    main()
