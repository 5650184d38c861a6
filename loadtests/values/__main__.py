"""Prints how many values keep their meaning, and then each one that does not.

Earlier turns show the model that it should copy a value as people write it, so that this is what it means to write
when the schema wants another form. Answers are kept in a folder and computed once: delete them after a change to the
server.
"""

import argparse
import json
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import jsonschema

from loadtests.contenders import shared_engine_flags
from loadtests.faithfulness.asking import Asker, Json, value_of
from loadtests.faithfulness.cases import HABITS, record
from loadtests.values.forms import FORMS, OPTIONAL, RIGHT_PROPERTIES, Form, right_record
from loadtests.values.tasks import ANY_OBJECT, OPEN_TASKS
from strictserve.core.pointers import scalars
from strictserve.core.settings import DEFAULT_MODEL
from tests.support.servers import SMALL_MEMORY, unwind_on_sigterm

_PARTS = ("written", "right", "kept")
_EARLIER_TURNS = 2
_MAX_TOKENS = 64
_DISTURBED = "Values that were right, and are changed or listed"


@dataclass(frozen=True)
class Question:
    messages: list[Json]
    schema: Json
    fields: Json = field(default_factory=dict)

    def free(self) -> Json:
        return {"messages": self.messages, "max_tokens": _MAX_TOKENS}

    def constrained(self) -> Json:
        stated = {"type": "json_schema", "json_schema": {"name": "answer", "schema": self.schema}}
        response_format = {"type": "json_object"} if self.schema == ANY_OBJECT else stated
        # With the same prompt as the free answer's, any difference is the constraint's doing.
        return {**self.free(), "response_format": response_format, "schema_in_prompt": False, **self.fields}


def _turns(examples: list[tuple[str, str]], text: str) -> list[Json]:
    turns = [{"role": "system", "content": "Copy the text into JSON."}]
    for shown, answer in examples:
        turns += [{"role": "user", "content": shown}, {"role": "assistant", "content": answer}]
    return [*turns, {"role": "user", "content": text}]


def _question(form: Form, examples: list[str], text: str, number: int) -> Question:
    """Each record starts with a number, so that no two are alike even where a form has only one value."""
    kind = form.kind

    def turn(number: int, written: str) -> tuple[str, str]:
        value = f'"{written}"' if form.is_quoted else written
        return f"No. {number}. {kind.sentence.format(written)}", f'{{"no": {number}, "{kind.key}": {value}}}'

    required = ["no"] if kind is OPTIONAL else ["no", kind.key]
    schema = record(*required, no={"type": "integer"}, **{kind.key: kind.schema})
    earlier = [turn(place + 1, written) for place, written in enumerate(examples)]
    return Question(_turns(earlier, turn(len(examples) + 1 + number, text)[0]), schema, form.fields)


class Run:
    def __init__(self, asker: Asker, options: argparse.Namespace) -> None:
        self._asker = asker
        self._options = options
        self.rows: defaultdict[str, list[bool]] = defaultdict(list)
        self.misses: list[str] = []

    def written(self) -> None:
        """Values in people's forms. A miss is asked again with no constraint, to tell whose mistake it is."""
        cases = []
        for form in FORMS:
            if not self._options.forms or form.name in self._options.forms:
                dice = Random(f"{self._options.seed} {form.name}")
                examples = [form.draw(dice)[0] for _ in range(_EARLIER_TURNS)]
                for number in range(self._options.values):
                    text, meant = form.draw(dice)
                    cases.append((form, text, meant, _question(form, examples, text, number)))

        missed = []
        for case, answer in zip(cases, self._asker.ask([case[3].constrained() for case in cases]), strict=True):
            form, _, meant, _ = case
            is_right = form.kind.is_right(value_of(answer), meant)
            is_listed = any(pointer.split("/")[1:2] == [form.kind.key] for pointer in answer["overruled"])
            self.rows["The right value, or listed in `overruled`"].append(is_right or is_listed)
            if form.has_one_reading:
                self.rows["The right value, where there is one reading"].append(is_right)
            if not (is_right or (is_listed and not form.has_one_reading)):
                missed.append((case, answer, is_listed))

        free_answers = self._asker.ask([case[3].free() for case, _, _ in missed])
        for ((form, text, meant, _), answer, is_listed), free in zip(missed, free_answers, strict=True):
            is_own = text not in free["content"] and not form.kind.is_right(value_of(free), meant)
            which = "listed" if is_listed else "unlisted"
            self.rows[f"Wrong and {which} values that the model also miscopies with no constraint"].append(is_own)
            said = f"{answer['content']!r} with {answer['overruled']}"
            self.misses.append(f"{form.name}: {text!r} became {said}. With no constraint: {free['content']!r}")

    def right(self) -> None:
        """Records that need no conversion, of texts that are full of forms which would."""
        dice = Random(self._options.seed)
        examples = [(text, json.dumps(value)) for text, value in (right_record(dice) for _ in range(3))]
        schema = record(*RIGHT_PROPERTIES, **RIGHT_PROPERTIES)
        records = [right_record(dice) for _ in range(self._options.records)]
        questions = [Question(_turns(examples, text), schema) for text, _ in records]
        answers = self._asker.ask([question.constrained() for question in questions])

        doubtful = []
        for question, (_, truth), answer in zip(questions, records, answers, strict=True):
            for pointer, value in scalars(truth, ""):
                if _is_untouched(answer, pointer, value):
                    self.rows[_DISTURBED].append(False)
                else:
                    doubtful.append((question, answer, pointer, value))
        # A value that the model also gets wrong with no constraint was not right to begin with.
        free_answers = self._asker.ask([question.free() for question, *_ in doubtful])
        for (_, answer, pointer, value), free in zip(doubtful, free_answers, strict=True):
            if _is_untouched(free, pointer, value):
                self.rows[_DISTURBED].append(True)
                self.misses.append(f"right: {value!r} became {answer['content']!r} with {answer['overruled']}")

    def kept(self) -> None:
        """Answers that are valid with no constraint, in each of the habits that earlier turns can give a model."""
        questions = [
            (f"{name}, {habit}", Question(task.messages(habit, text), task.schema))
            for habit in HABITS
            for name, task in OPEN_TASKS.items()
            for text in task.texts[: self._options.texts]
        ]
        values = map(value_of, self._asker.ask([question.free() for _, question in questions]))
        valid = [
            (name, question, value)
            for (name, question), value in zip(questions, values, strict=True)
            if jsonschema.Draft202012Validator(question.schema).is_valid(value)
        ]
        answers = self._asker.ask([question.constrained() for _, question, _ in valid])
        for (name, _, value), answer in zip(valid, answers, strict=True):
            self.rows["Valid unconstrained answers that keep their values"].append(value_of(answer) == value)
            if value_of(answer) != value or answer["overruled"]:
                self.misses.append(f"{name}: {json.dumps(value)} became {answer['content']!r} {answer['overruled']}")


def _is_untouched(answer: Json, pointer: str, value: Any) -> bool:
    return (pointer, value) in scalars(value_of(answer), "") and pointer not in answer["overruled"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.values", description=__doc__)
    parser.add_argument("answers", type=Path, help="the folder for answers and logs")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--url", help="of a running server that has the model (default: one is started)")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--forms", nargs="+", choices=[form.name for form in FORMS], metavar="NAME", help="only these")
    parser.add_argument("--values", type=int, default=7, help=f"for each of the {len(FORMS)} forms")
    parser.add_argument("--records", type=int, default=60, help="of four values that are right as they are")
    parser.add_argument("--texts", type=int, default=2, help="for each task and habit, up to 5")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.answers.mkdir(parents=True, exist_ok=True)
    unwind_on_sigterm()

    flags = [] if options.url else shared_engine_flags(["--max-model-len", "2048", *SMALL_MEMORY])
    with ExitStack() as stack:
        run = Run(Asker(stack, False, options.model, flags, options.answers, options.url), options)
        for part in options.parts:
            getattr(run, part)()
    print(f"| {options.model} | Count | Share |\n|---|---|---|")
    for row, outcomes in run.rows.items():
        print(f"| {row} | {sum(outcomes)} of {len(outcomes)} | {sum(outcomes) / len(outcomes):.1%} |")
    print("", *run.misses, sep="\n")


if __name__ == "__main__":
    main()
