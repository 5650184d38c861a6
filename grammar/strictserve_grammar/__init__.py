"""Turns constraints into token masks. It knows nothing of any server or inference engine."""

from strictserve_grammar.base.errors import ConstraintError, SourceError, TokenizerError
from strictserve_grammar.compiler import Compiler
from strictserve_grammar.frontends.rules.gbnf import grammar_dialect
from strictserve_grammar.grammar import Grammar
from strictserve_grammar.matchers.matcher import Matcher, MatcherInputs
from strictserve_grammar.vocab.vocabulary import Vocabulary

__all__ = [
    "Compiler",
    "ConstraintError",
    "Grammar",
    "Matcher",
    "MatcherInputs",
    "SourceError",
    "TokenizerError",
    "Vocabulary",
    "grammar_dialect",
]
