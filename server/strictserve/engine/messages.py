"""What our hooks in the front end, the scheduler and the workers tell each other through vLLM's own messages."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import GrammarOutput

from strictserve.core.generation import GrammarEnding

_KEY = "strictserve"
_BRANCH_KEY = "strictserve_branch"
_TRUNK_KEY = "strictserve_trunk"
_STATES_KEY = "strictserve_states"


@dataclass(frozen=True)
class Outcome:
    """How a constrained request went. It travels as the `stop_reason`."""

    forced_tokens: int = 0
    closed_early: bool = False
    too_costly_because: str | None = None

    def as_stop_reason(self) -> str:
        return json.dumps(list(vars(self).values()))

    @classmethod
    def of(cls, stop_reason: object) -> "Outcome":
        return cls(*json.loads(stop_reason)) if isinstance(stop_reason, str) else cls()


@dataclass(frozen=True)
class HookSettings:
    jump_forward: bool
    grammar_cache_bytes: int

    def store_in(self, additional_config: dict[str, Any]) -> None:
        additional_config[_KEY] = asdict(self)

    @classmethod
    def read_from(cls, additional_config: dict[str, Any]) -> "HookSettings":
        return cls(**additional_config[_KEY])


@dataclass(frozen=True)
class KeptStates:
    """Asks the workers to keep the hidden states from which an answer's tokens were chosen."""

    key: str
    prompt_tokens: int
    """Without the opening."""

    def as_extra_args(self) -> dict[str, Any]:
        return {_STATES_KEY: [self.key, self.prompt_tokens]}

    @classmethod
    def of(cls, params: SamplingParams | None) -> "KeptStates | None":
        fields = params and params.extra_args and params.extra_args.get(_STATES_KEY)
        return cls(*fields) if fields else None


@dataclass
class TimedGrammarOutput(GrammarOutput):
    ready_at: float = 0.0
    """When the masks were ready, on the monotonic clock."""
    seconds: float = 0.0


def as_extra_args(ending: GrammarEnding) -> dict[str, Any]:
    return {_KEY: [ending.grammar, list(ending.opening), ending.budget, ending.states_key]}


def take_ending(params: SamplingParams | None) -> GrammarEnding | None:
    """Removes the grammar as well, or it would travel on to every worker."""
    if params is None or _KEY not in (params.extra_args or ()):
        return None
    grammar, opening, budget, states_key = params.extra_args.pop(_KEY)
    return GrammarEnding(grammar, tuple(opening), budget, states_key=states_key)


def as_branch_args(tokens: Sequence[int], trunk: bool) -> dict[str, Any]:
    return {_BRANCH_KEY: list(tokens), _TRUNK_KEY: trunk}


def take_branch(params: SamplingParams | None) -> list[int] | None:
    return params.extra_args.pop(_BRANCH_KEY, None) if params and params.extra_args else None


def is_trunk(params: SamplingParams | None) -> bool:
    return bool(params and params.extra_args and params.extra_args.get(_TRUNK_KEY))
