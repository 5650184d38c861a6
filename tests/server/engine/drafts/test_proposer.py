"""Drafts for a model that writes a known answer, with the real matchers and tokenizer."""

import json
import random
from dataclasses import dataclass, field

import pytest

from strictserve.engine.drafts.draft import MAX_DRAFT_TOKENS
from strictserve.engine.drafts.history import History
from strictserve.engine.drafts.places import Place
from strictserve.engine.drafts.proposer import Proposer
from strictserve_grammar import Compiler, MatcherInputs
from tests.support.calls import closed
from tests.support.models import MODEL

STRING = {"type": "string"}
PERSON = closed(name=STRING, street=STRING, remark=STRING)
LETTER = "I am Wilhelmina Okonkwo, of 17 Larkspur Crescent. The parcel arrived open and two of the jars were broken."
RECORD = {
    "name": "Wilhelmina Okonkwo",
    "street": "17 Larkspur Crescent",
    "remark": "The parcel arrived open and two of the jars were broken",
}
PROSE = "Rain had fallen all night, and by morning the river stood level with its banks. Nobody in town went out."


@pytest.fixture(scope="module")
def compiler():
    return Compiler.from_pretrained(MODEL)


class Grammar:
    """As the scheduler shows a matcher to the proposer."""

    def __init__(self, matcher):
        self.matcher = matcher

    def __getattr__(self, name):
        return getattr(self.matcher, name)

    def accept_tokens(self, request_id, tokens):
        return all(map(self.matcher.advance, tokens))

    def walk(self, tokens):
        for count, token in enumerate(tokens):
            if not self.matcher.advance(token):
                return count, []
            if forced := self.matcher.forced_tokens():
                return count + 1, forced
        return len(tokens), []

    def validate_tokens(self, tokens):
        return tokens[: self.matcher.validate(tokens)]


@dataclass
class Run:
    passes: int = 0
    accepted: int = 0
    rejected: int = 0
    drafts: list = field(default_factory=list)


@pytest.fixture
def write(compiler):
    vocabulary = compiler.vocabulary

    def write(answer, prompt, schema=None, share=19, prediction=None, history=None, spelling="any"):
        text, written, run = answer.encode(), b"", Run()
        inputs = MatcherInputs(max_rollback=MAX_DRAFT_TOKENS + 1)
        grammar = schema and Grammar(compiler.json_schema(schema, spelling=spelling).matcher(inputs=inputs))
        proposer = Proposer(vocabulary, vocabulary.encode(prompt.encode()), prediction, history or History())

        def take(tokens):
            nonlocal written
            assert not grammar or grammar.accept_tokens("", tokens)
            written += b"".join(map(vocabulary.token_bytes, tokens))
            proposer.extend(tokens)
            return tokens

        while len(written) < len(text):
            mask = grammar and grammar.mask()
            draft = proposer.propose(grammar, 100, share)
            assert not grammar or (grammar.mask() == mask).all()
            assert not grammar or grammar.validate(draft.tokens) == len(draft.tokens)
            run.passes += 1
            run.drafts.append(draft)
            for place, end in zip(draft.sampled, [*draft.sampled[1:], None], strict=True):
                tokens = take(vocabulary.encode(text[len(written) :])[:1])
                tokens += take(grammar.forced_tokens()) if grammar else []
                if end is None or tokens[:1] != draft.tokens[place : place + 1]:
                    run.rejected += len(draft.tokens) - place
                    break
                assert tokens == draft.tokens[place:end]  # A draft's forced tokens are those of the jump.
                run.accepted += 1
        assert written == text
        proposer.finish()
        return run

    return write


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}])
def test_a_copied_value_takes_about_two_passes_in_any_layout(write, layout):
    answer = json.dumps(RECORD, **layout)
    assert write(answer, LETTER, PERSON).passes <= 11
    assert write(answer, LETTER, PERSON, share=0).passes >= 25


def test_a_draft_goes_on_across_a_strings_end_through_forced_tokens(write, compiler):
    run = write(json.dumps(RECORD), LETTER, PERSON, spelling="fixed")
    texts = [b"".join(map(compiler.vocabulary.token_bytes, draft.tokens)) for draft in run.drafts]
    crossing = next(draft for draft, text in zip(run.drafts, texts, strict=True) if b'wo", "street":' in text)
    assert len(crossing.sampled) <= len(crossing.tokens) - 2


def test_escapes_and_other_scripts_are_copied(write):
    remark = "Zoë wrote C:\\tmp\\größe and then left the building without her umbrella"
    run = write(json.dumps({"remark": remark}, ensure_ascii=False), f"Note. {remark}.", closed(remark=STRING))
    assert run.passes <= 6


def test_a_prediction_is_found_again_after_a_change(write):
    run = write(PROSE.replace("morning", "noon on Tuesday"), "Edit it.", prediction=PROSE)
    assert run.passes <= 8
    assert run.drafts[0].predicted == run.drafts[0].sampled[:-1] != []


def test_prose_with_nothing_to_copy_gets_next_to_no_drafts(write):
    assert write(PROSE, "Write a story about the weather in the town.", share=2).rejected <= 2


def test_drafts_shrink_with_what_a_pass_is_worth_down_to_none(write):
    runs = [write(json.dumps(RECORD), LETTER, PERSON, share=share) for share in (19, 2, 0)]
    alone, busy, full = (run.accepted + run.rejected for run in runs)
    assert alone > busy > full == 0


def test_drafts_stop_where_they_keep_being_rejected(write):
    dice = random.Random(0)
    words = PROSE.lower().replace(".", "").replace(",", "").split()
    prompt, answer = (" ".join(dice.choices(words, k=200)) for _ in range(2))
    drafts = write(answer, prompt, share=5).drafts
    assert sum(len(draft.tokens) for draft in drafts[-100:]) <= 10


def test_what_earlier_answers_always_wrote_is_drafted_whole(write):
    schema = closed(team={"enum": ["billing", "sales"]}, urgent={"type": "boolean"}, tone={"enum": ["calm", "cross"]})
    answer, history = json.dumps({"team": "sales", "urgent": True, "tone": "cross"}), History()
    first, _, third = (write(answer, "Route it.", schema, history=history, spelling="fixed") for _ in range(3))
    assert first.passes >= 3
    assert third.passes == 1


def test_where_a_fields_values_start_and_end_is_learnt(write):
    schema, history = closed(note=STRING, sender=STRING), History()
    notes = ["fragile goods", "keep dry", "this side up", "no hooks please", "store below ten degrees"]
    senders = ["old mill bakery", "harbour books", "the tea shed", "north lane garage", "river stone works"]
    for note, sender in zip(notes, senders, strict=True):
        answer = json.dumps({"note": note, "sender": sender})
        text = f"a box came from {sender} and it was marked {note} on the lid"
        learnt = write(answer, text, schema, history=history)
    assert learnt.passes <= 2 and learnt.rejected == 0
    assert write(answer, text, schema).passes >= 4


def test_a_field_that_is_usually_null_is_drafted_so_unless_the_message_has_a_known_value(write):
    nullable = {"type": ["string", "null"]}
    schema, history = closed(colour=nullable, size=nullable, scent=nullable), History()

    def passes(title, **values):
        answer = json.dumps(dict.fromkeys(schema["properties"]) | values)
        return write(answer, f"The title is: {title}", schema, history=history).passes

    for _ in range(3):
        passes("plain mug")
        passes("plain jug")
        passes("a mug in teal", colour="teal")
    assert [passes("plain bowl"), passes("a big bowl in teal", colour="teal")] == [1, 1]


def test_numbers_are_taken_from_the_message_in_order(write):
    schema = closed(amount={"type": "integer"}, rate={"type": "number"}, years={"type": "integer"})
    answer = json.dumps({"amount": 250000, "rate": 3.75, "years": 25})
    assert write(answer, "What does a loan of $250,000 at 3.75% cost over 25 years?", schema, share=50).passes <= 2


def test_values_that_the_message_gives_as_json_are_drafted_whole(write):
    prompt = f"Check this. {LETTER}\nKnown values: {json.dumps(RECORD)}"
    assert write(json.dumps(RECORD), prompt, PERSON).passes <= 2


def test_a_draft_that_is_full_inside_a_run_of_brackets_can_be_rolled_back(write):
    schema = closed(text=STRING)
    for _ in range(6):
        schema = closed(a=schema)
    for words in range(24, 34):
        answer = '{"a": ' * 6 + json.dumps({"text": "no" + " no" * words}) + "}" * 6
        assert write(answer, "Go.", schema, share=500, prediction=answer[:-6]).passes <= 4


def test_a_draft_ends_before_the_token_that_completes_a_stop_string(compiler):
    vocabulary = compiler.vocabulary
    draft = Proposer(vocabulary, [], PROSE, History(), stops=["by morn"]).propose(None, 100, 500)
    assert b"".join(map(vocabulary.token_bytes, draft.tokens)) == b"Rain had fallen all night, and by"


def test_a_place_is_the_same_however_the_text_arrives():
    text = rb'Sure: {"a": [1, {"b": "x\"}"}], "c": -2.5, "d": "op'
    place = Place()
    for end in range(len(text) + 1):
        place = place.after(text[:end])
    assert place == Place().after(text)
    assert place.values == ((b"a", b"["), (b"a[]", b"1"), (b"a[]", b"{"), (b"b", rb'"x\"}"'), (b"c", b"-2.5"))
    assert (place.field, place.written_value(text), place.containers) == (b"d", b'"op', b"{")


def test_any_text_keeps_the_grammar_and_its_jumps_intact(write):
    dice = random.Random(1)
    parts = ['"', "\\", "\n", "\0", "é", "漢", " ", ", ", ". ", "Ab", "cd", "12", ": ", "}", "\t"]
    schema = closed(items={"type": "array", "items": STRING}, last=STRING)
    history, accepted = History(), 0
    for _ in range(25):
        values = ["".join(dice.choices(parts, k=dice.randint(0, 8))) for _ in range(3)]
        answer = json.dumps({"items": values[:2], "last": values[2]}, ensure_ascii=False)
        accepted += write(answer, " ".join(values), schema, prediction=values[0], history=history).accepted
    assert accepted > 100
