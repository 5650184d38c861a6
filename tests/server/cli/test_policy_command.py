"""`strictserve policy`. The help texts are written here, in each style."""

import argparse
import json
import subprocess
import sys

import pytest

from strictserve.cli.help_text import draft_policy
from strictserve_grammar.frontends.shell.policy import DEFAULT_ARGUMENT as WORD

NUMBER = "[0-9]{1,9}"
GNU = """\
Usage: peek [OPTION]... PATTERN [FILE]...
Show parts of each FILE.

  -a, --all                  show everything; see also
                               --secret, which is no option
  -n, --lines=[-]NUM         how many lines
      --color[=WHEN]         when to use colour
  -p, --mark=slash           mark folders
  -NUM                       the same as --lines=NUM
"""
BSD = "peek: illegal option\nusage: peek [-ab1] [-n count] [-D [host:]path]\n       [-q | -v] source [file ...]\n"
GO = "Usage of /opt/bin/peek:\n  -all\n    \t-x too\n  -n int\n    \tlines\n  -out string\n    \tfile\n  -v\tmore\n"
COBRA = """\
Usage:
  peek logs [flags] POD

Flags:
  -f, --follow         keep going
  -n, --tail int       how many lines (default 10)
      --since string   from when
  -p, --previous=false:
"""


def argparse_help():
    parser = argparse.ArgumentParser(prog="peek", add_help=False)
    parser.add_argument("-v", "--verbose", action="store_true", help="say more " * 20)
    parser.add_argument("--format", choices=["json", "tar.gz"], required=True)
    parser.add_argument("-n", "--count")
    parser.add_argument("--size", nargs=2)
    parser.add_argument("a_long_name_that_wraps_the_usage_line")
    return parser.format_help()


@pytest.mark.parametrize(
    ("text", "name", "rules"),
    [
        (GNU, "peek", {"flags": ["-a", "--all", "--color", "-p", "--mark=slash"], "min_args": 1, "max_args": 4,
                       "options": {"-n": NUMBER, "--lines=": NUMBER, "--color=": WORD}}),
        (BSD, "peek", {"flags": ["-a", "-b", "-1", "-q", "-v"], "options": {"-n": NUMBER, "-D": WORD},
                       "min_args": 1, "max_args": 4}),
        (GO, "peek", {"flags": ["-all", "-v"], "options": {"-n": NUMBER, "-out": WORD}, "max_args": 0}),
        (COBRA, "peek logs", {"flags": ["-f", "--follow", "-p", "--previous"], "min_args": 1, "max_args": 1,
                              "options": {"-n": NUMBER, "--tail": NUMBER, "--since": WORD}}),
        (argparse_help(), "peek", {"flags": ["-v", "--verbose"], "required": ["--format"], "min_args": 1, "max_args": 1,
                                   "options": {"--format": r"json|tar\.gz", "-n": NUMBER, "--count": NUMBER}}),
    ],
    ids=["gnu", "bsd", "go", "cobra", "argparse"],
)  # fmt: skip
def test_each_style_of_help(text, name, rules):
    assert draft_policy(text) == {"commands": {name: rules}, "max_pipes": 0}


def policy(data, *arguments):
    command = [sys.executable, "-c", "from strictserve.cli import main; main()", "policy", *arguments]
    return subprocess.run(command, input=data, capture_output=True)


def test_the_command_prints_a_policy_or_the_cause():
    coloured = GNU.replace("--all", "\x1b[1m--all\x1b[0m").replace("\n", "\r\n").encode("utf-16")
    drafted = json.loads(policy(coloured, "my", "peek").stdout)
    assert drafted["commands"] == {"my peek": draft_policy(GNU)["commands"]["peek"]}
    for data, cause in [(b"", b"no usage line"), (b"  -a  all", b"give the name")]:
        failed = policy(data)
        assert (failed.returncode, failed.stdout) == (1, b"") and cause in failed.stderr
