"""Shell policies, judged by bashlex and by the last check."""

import json
import re
import string
from random import Random

import bashlex
import pytest

from strictserve.validation import AnswerValidator
from strictserve_grammar import ConstraintError
from strictserve_grammar.frontends.shell.lowering import policy_to_gbnf
from tests.grammar.support import accepts_text, default_compiler

POLICY = {
    "commands": {
        "ls": {"flags": ["-l", "-la", "--color=never"], "max_args": 1},
        "git log": {"flags": ["--oneline"], "options": {"-n": r"\d{1,3}", "--author=": ".*"}, "required": ["-n"]},
        "grep": {"flags": ["-i"], "args": [r"[\s\S]*", r"(?!.*\.\.)[a-z./]+"], "min_args": 1, "max_args": 3},
        "find": {"options": {"-name": r"-?[*a-z.]+"}, "args": r"\.|src", "min_args": 1, "args_first": True},
        "pwd": {},
    },
    "max_pipes": 1,
}
ALLOWED = [
    "pwd",
    "ls -la -l /tmp/a-b.txt",
    "ls --color=never | grep -i 'a; b | é *' a/b.c d",
    "git log -n 12 --author='Ann Lee' --oneline",
    "find src -name '*.py'",
]
FORBIDDEN = [
    *["", "rm a", "lsof", "git", "git push", "pwd a", "pwd -l", "ls -a", "ls a b", "ls a -l", "ls -l -l -l -l", "ls "],
    *["git log", "git log -n", "git log -n x", "git log -n 1 --author=", "git log -n 1 --author a", "grep"],
    *["grep a ../b", "grep a b c d", "find . -name -a", "find -name a .", "ls | ls | ls", "ls |", "A=b ls", "ls 'a b'"],
    *[f"grep {word}" for word in ("-r", "'-r'", "''-r", '"-r"', r"\-r", "''", "'a", "'a'b", "'a\nb'", "'\u202ea'")],
    *[f"grep {word}" for word in ("$(a)", "'$(a)'", "`a`", "$a", "~", "*", "a?", "{a,b}", "!!", "a=b", "#", "<(a)")],
    *[f"grep a{rest}" for rest in (";ls", " && ls", " || ls", " &", "\nls", "\n", ">b", " > b", " < b", " |& ls")],
]


def judges(policy):
    grammar, check = default_compiler().shell(policy), AnswerValidator()
    return [
        lambda line: accepts_text(grammar, line.encode()),
        lambda line: check(json.dumps(policy), line, "shell") is None,
    ]


def test_only_what_is_listed_can_be_written_or_passes_the_last_check():
    for passes in judges(POLICY):
        assert [line for line in ALLOWED + FORBIDDEN if passes(line)] == ALLOWED


def simple_commands(line):
    """The words of each command, as Bash reads them. Any other syntax fails."""
    line = line.replace("--label='", "'--label=")  # The same word, but bashlex sees quotes only around all of one.
    (tree,) = bashlex.parse(line)
    assert tree.pos == (0, len(line))
    parts = tree.parts if tree.kind == "pipeline" else [tree]
    assert all(pipe.pipe == "|" for pipe in parts[1::2])
    for command in parts[::2]:
        assert command.kind == "command"
        assert all(word.kind == "word" and not word.parts for word in command.parts)
        yield [word.word for word in command.parts]


def hostile_walk(grammar, seed):
    """A character at a time, mostly punctuation: of whole tokens, nearly all would be harmless words."""
    random, vocabulary = Random(seed), default_compiler().vocabulary
    characters = string.punctuation + " \n\t" + "'' -|" * 5 + "abegilprt"
    tokens = [vocabulary.encode(character.encode())[0] for character in characters]
    matcher, written = grammar.matcher(), b""
    while not (len(written) > 40 and matcher.advance(vocabulary.end_tokens[0])):
        token = next(filter(matcher.advance, random.sample(tokens, len(tokens))), None)
        if token is None:
            assert matcher.advance(vocabulary.end_tokens[0])
            break
        written += vocabulary.token_bytes(token)
    return written.decode()


@pytest.mark.parametrize("pattern", [r"[\s\S]*", r"[-'\"\\$`(){};&|<>*?~#=! \na]{0,6}", r"(?!a)\W*|-x|'|\$\(id\)"])
def test_no_pattern_lets_a_walk_out_of_the_policy(pattern):
    rules = {"flags": ["-i"], "options": {"-e": pattern, "--label=": pattern}, "args": pattern, "max_args": 2}
    policy = {"commands": {"grep": rules, "git grep": rules}, "max_pipes": 2}
    grammar, (_, passes) = default_compiler().shell(policy), judges(policy)
    lines = [hostile_walk(grammar, seed) for seed in range(60)]
    for line in lines:
        assert passes(line), line
        commands = list(simple_commands(line))
        assert len(commands) <= 3
        for words in commands:
            shape = " ".join(re.sub(r"(?s)^--label=[^-].*", "-i", word) if word[0] == "-" else "word" for word in words)
            name = ["grep"] if words[0] == "grep" else ["git", "grep"]
            assert words[: len(name)] == name
            assert re.fullmatch(r"( -i| -e word){0,3}( word){0,2}", shape[5 * len(name) - 1 :]), line
    assert any("'" in line for line in lines) and any(" | " in line for line in lines)


def ls(**rules):
    return {"commands": {"ls": rules}}


@pytest.mark.parametrize(
    ("policy", "pointer", "words"),
    [
        ([], "", "must be an object"),
        ({"commands": {}}, "/commands", "one or more"),
        ({**ls(), "max_pipe": 1}, "/max_pipe", "Did you mean `max_pipes`"),
        ({**ls(), "max_pipes": True}, "/max_pipes", "whole number"),
        ({"commands": {"ls; rm": {}}}, "/commands/ls; rm", "plain words"),
        ({"commands": {"A=b ls": {}}}, "/commands/A=b ls", "plain words"),
        ({"commands": {"time": {"max_args": 1}}}, "/commands/time", "belongs to the shell"),
        (ls(allow=".*"), "/commands/ls/allow", "no key"),
        (ls(flags="-l"), "/commands/ls/flags", "list of strings"),
        (ls(flags=["-l", "-a\n"]), "/commands/ls/flags/1", "not a flag"),
        (ls(options={"-w $(a)": "1"}), "/commands/ls/options/-w $(a)", "not an option"),
        (ls(options={"-w": None}), "/commands/ls/options/-w", "needs a pattern"),
        (ls(flags=["-w"], options={"-w": "1"}), "/commands/ls/options/-w", "both"),
        (ls(required=["-l"]), "/commands/ls/required", "neither"),
        (ls(flags=["-l"], required=["-l"], max_flags=0), "/commands/ls/max_flags", "no room"),
        (ls(args=["a", "("]), "/commands/ls/args/1", "never closed"),
        (ls(args=r"-.*|\$HOME|"), "/commands/ls/args", "no safe value"),
        (ls(args=[], max_args=1), "/commands/ls/args", "no pattern"),
        (ls(min_args=2, max_args=1), "/commands/ls/min_args", "above"),
        (ls(max_args=-1), "/commands/ls/max_args", "whole number"),
    ],
)
def test_a_policy_fails_closed(policy, pointer, words):
    with pytest.raises(ConstraintError, match=words) as caught:
        policy_to_gbnf(policy)
    assert caught.value.pointer == pointer
