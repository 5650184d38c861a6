"""Runs a set's Lark terminal in llguidance, over a vocabulary of single bytes."""

import json

import llguidance


class _Bytes:
    eos_token_id = 256
    bos_token_id = None
    tokens = (*(bytes([value]) for value in range(256)), b"<end>")
    special_token_ids = (256,)

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


_TOKENIZER = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Bytes()))


class Terminal:
    def __init__(self, values):
        self.start = llguidance.LLMatcher(_TOKENIZER, "start: VALUE\n" + values.lark("VALUE"), log_level=0)
        assert not self.start.is_error(), self.start.get_error()

    def takes_text(self, text):
        matcher, data = self.start.deep_copy(), list(text.encode())
        return matcher.try_consume_tokens(data) == len(data) and matcher.is_accepting()

    def takes(self, value):
        return self.takes_text(json.dumps(value, ensure_ascii=False))

    def walk(self, random, longest=400):
        """A random text, or None if it ran too long. Fails at a dead end."""
        matcher, text = self.start.deep_copy(), bytearray()
        while len(text) < longest:
            allowed = [token for token, bias in enumerate(matcher.compute_logit_bias()) if bias]
            assert allowed and not matcher.is_error(), (text, matcher.get_error())
            favoured = [token for token in allowed if chr(token) in '"09.:/@-\\']
            token = random.choice(favoured if favoured and random.random() < 0.3 else allowed)
            if token == 256:
                return text.decode()
            assert matcher.consume_token(token)
            text.append(token)
        return None

    def samples(self, random, count):
        texts = [text for _ in range(count) if (text := self.walk(random)) is not None]
        assert texts
        return texts
