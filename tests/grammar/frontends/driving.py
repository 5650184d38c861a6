"""A small vocabulary with markers and with tokens that cross every boundary, and ways to drive a matcher over it."""

from functools import cache
from random import Random

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from strictserve_grammar import Compiler, Vocabulary
from tests.grammar.matchers.walking import WORDS, allowed
from tests.grammar.support import default_compiler

CROSSING = [
    *('>{"', '": {"', ' {"', "}<", '"}<', "}\n", '"}}', "}}\n", "]<", "1.", "1<", "e.", "true,", '".', " 1.", "><"),
    *("</", "<t", "ool", "_call", "think", ">\n", "\n\n", "a<", "<f", "f>", "(a", "a)", "1+", "if ", " a", "  ", "ee"),
]
MARKERS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]


@cache
def compiler():
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces += [spell.pre_tokenize_str(word)[0][0] for word in dict.fromkeys(WORDS + CROSSING)]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = spell, decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>", "[TOOL_CALLS]"])
    tokenizer.add_tokens(MARKERS)
    return Compiler(Vocabulary.from_tokenizer(tokenizer, end_tokens=[len(pieces)]))


def both_compilers():
    return compiler(), default_compiler()


def text_of(tokens, using=None):
    return b"".join(map((using or compiler()).vocabulary.text_bytes, tokens)).decode()


def tokens_of(text, using=None, random=None):
    """Markers as their tokens. The rest is split as the tokenizer does, or at random."""
    vocabulary, tokens = (using or compiler()).vocabulary, []
    for index, piece in enumerate(vocabulary.split_at_markers(text)):
        rest = piece.encode()
        if index % 2 or not random:
            tokens += [vocabulary.markers[piece]] if index % 2 else vocabulary.encode(rest)
            continue
        while rest:
            known = vocabulary.index.by_piece
            starts = [rest[:length] for length in range(1, 20) if rest[:length] in known]
            start = starts[-1] if random.random() < 0.7 else random.choice(starts)
            tokens.append(known[start][-1])
            rest = rest[len(start) :]
    return tokens


def replays(grammar, tokens, using=None, max_tokens=None):
    """Whether the tokens and an end get through the masks, with which `advance` must agree, asked before or after."""
    matcher = grammar.matcher(max_tokens)
    for token in [*tokens, (using or compiler()).vocabulary.end_tokens[0]]:
        unasked = matcher.copy().advance(token)
        in_mask = bool(matcher.mask()[token // 32] >> token % 32 & 1)
        assert matcher.advance(token) == in_mask == unasked
        if not in_mask:
            return False
    return True


def takes(grammar, text, using=None):
    """The answer must not depend on how the text is split."""
    verdicts = {replays(grammar, tokens_of(text, using, random), using) for random in (None, Random(0), Random(1))}
    assert len(verdicts) == 1, text
    return verdicts.pop()


def walk(grammar, seed, budget, using=None, longest=60):
    """Random tokens, often long ones or ones that close something. None if, with no budget, they run on."""
    vocabulary, random = (using or compiler()).vocabulary, Random(seed)
    matcher, tokens = grammar.matcher(budget), []
    while not matcher.finished:
        options = allowed(matcher)
        assert options, (seed, budget, tokens)
        other = random.randrange(vocabulary.size)
        assert other in options or not matcher.advance(other), (seed, budget, tokens, other)
        sample = random.sample(options, min(len(options), 300))
        favoured = [token for token in sample if len(text := vocabulary.pieces[token]) != 1 or text in b'ab1 "<>)]}\n']
        chosen = random.choice(favoured if favoured and random.random() < 0.8 else sample)
        for token in (seed % 2 and matcher.forced_tokens()) or [chosen]:
            assert matcher.advance(token), (seed, budget, tokens, token)
            tokens += [token] * (not matcher.finished)
        if budget is None and len(tokens) > longest:
            return None
        assert budget is None or len(tokens) <= budget
    return tokens


def walks(grammar, count=12, using=None):
    """The texts of walks with the tightest budgets, with loose ones and with none."""
    for seed in range(count):
        spare = (0, 1, 3, 8, 25, None)[seed // 2 % 6]
        tokens = walk(grammar, seed, None if spare is None else grammar.min_tokens + spare, using)
        if tokens is not None:
            yield text_of(tokens, using)


def sampled_tokens(grammar, text, using=None):
    """The text of each token that a model would have to sample to write this answer."""
    vocabulary = (using or compiler()).vocabulary
    matcher, sampled = grammar.matcher(), []
    while not matcher.finished:
        if not (run := matcher.forced_tokens()):
            run = tokens_of(text, using)[:1] or [vocabulary.end_tokens[0]]
            sampled.append(text_of(run, using))
        assert all(map(matcher.advance, run)) and text.startswith(text_of(run, using))
        text = text.removeprefix(text_of(run, using))
    assert not text
    return sampled
