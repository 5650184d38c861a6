"""What our hooks in the front end, the scheduler and the workers tell each other through vLLM's own messages."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from operator import add
from typing import Any, NamedTuple

from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput

from strictserve.core.generation import GrammarEnding, Overruling, Retractions
from strictserve.core.watch import Watch

_KEY = "strictserve"
_BATCH_KEY = "strictserve_batch"
_BRANCH_KEY = "strictserve_branch"
_TRUNK_KEY = "strictserve_trunk"
_STATES_KEY = "strictserve_states"
_DRAFT_KEY = "strictserve_draft"
_RETRACTIONS_KEY = "strictserve_retractions"
_OVERRULINGS_KEY = "strictserve_overrulings"
_GUESSED_KEY = "strictserve_guessed"


@dataclass(frozen=True)
class Outcome:
    """How a constrained request went. It travels as the `stop_reason`."""

    forced_tokens: int = 0
    closed_early: bool = False
    too_costly_because: str | None = None
    retractions: Retractions | None = None

    def as_stop_reason(self) -> str:
        return json.dumps(list(vars(self).values()))

    @classmethod
    def of(cls, stop_reason: object) -> "Outcome":
        return cls(*json.loads(stop_reason)) if isinstance(stop_reason, str) else cls()


@dataclass(frozen=True)
class DraftCounts:
    """A request's guessed tokens so far. The forced ones between them are not counted."""

    drafted: int = 0
    accepted: int = 0
    accepted_prediction: int = 0
    rejected_prediction: int = 0

    def __add__(self, other: "DraftCounts") -> "DraftCounts":
        return DraftCounts(*map(add, vars(self).values(), vars(other).values()))

    def store_in(self, output: Any) -> None:
        """With every output, since a stop string ends a request with no last one."""
        _attach(output, _DRAFT_KEY, list(vars(self).values()))

    @classmethod
    def read_from(cls, output: Any) -> "DraftCounts":
        return cls(*(output.ec_transfer_params or {}).get(_DRAFT_KEY, ()))


@dataclass(frozen=True)
class HookSettings:
    jump_forward: bool
    drafts: bool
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


class Jump(NamedTuple):
    """A request's tokens from `start` on: those that were sampled last, and then the forced ones."""

    start: int
    tokens: list[int]


class PassLayout(NamedTuple):
    """Where each request's tokens lie in the pass that has just run."""

    request_ids: list[str]
    starts: Any
    """The first row of each request, and then the end of the last one's, on the host."""
    positions: Any
    """Each row's position in its sequence, on the device."""


@dataclass
class HookedSchedulerOutput(SchedulerOutput):
    jumps: dict[str, Jump] = field(default_factory=dict)
    sampled_places: dict[str, list[int]] = field(default_factory=dict)
    """For each of our drafts in `scheduled_spec_decode_tokens`, where the model is asked. See `Draft.sampled`."""


@dataclass
class TimedGrammarOutput(GrammarOutput):
    ready_at: float = 0.0
    """When the masks were ready, on the monotonic clock."""
    seconds: float = 0.0
    measures: bool = False
    """Whether the worker is to report where these masks overrule the model."""


@dataclass(frozen=True)
class PassReport:
    """What a worker tells the scheduler of a pass, beside its samples."""

    seconds: float | None = None
    """The device's time for the pass and its sampling."""
    overrulings: dict[str, list[Overruling]] = field(default_factory=dict)
    """For each request, with places that count from its first sample in this pass."""

    def store_in(self, runner_output: Any) -> None:
        vars(runner_output)[_KEY] = self

    @classmethod
    def read_from(cls, runner_output: Any) -> "PassReport":
        return vars(runner_output).get(_KEY) or cls()


def _attach(output: Any, key: str, value: Any) -> None:
    """Uses a field that reaches the front end before the request ends.

    When vLLM merges a request's outputs it keeps only the last one's, so each value must hold all that came before.
    """
    output.ec_transfer_params = (output.ec_transfer_params or {}) | {key: value}


def store_retractions(output: Any, retractions: Retractions) -> None:
    _attach(output, _RETRACTIONS_KEY, retractions)


def read_retractions(output: Any, outcome: Outcome) -> Retractions | None:
    fields = outcome.retractions or (output.ec_transfer_params or {}).get(_RETRACTIONS_KEY)
    return Retractions(*fields) if fields else None


def store_overrulings(output: Any, overrulings: list[Overruling]) -> None:
    _attach(output, _OVERRULINGS_KEY, overrulings.copy())


def read_overrulings(output: Any, known: int = 0) -> list[Overruling]:
    """Those after the first `known`."""
    return [Overruling(*fields) for fields in (output.ec_transfer_params or {}).get(_OVERRULINGS_KEY, ())[known:]]


def store_guessed_places(output: Any, places: list[int]) -> None:
    """The places, after the opening, of the tokens that a draft guessed and the model accepted."""
    _attach(output, _GUESSED_KEY, places.copy())


def read_guessed_places(output: Any) -> set[int]:
    return set((output.ec_transfer_params or {}).get(_GUESSED_KEY, ()))


def as_extra_args(ending: GrammarEnding) -> dict[str, Any]:
    return {_KEY: vars(ending) | {"watch": ending.watch and asdict(ending.watch)}}


def take_ending(params: SamplingParams | None) -> GrammarEnding | None:
    """Removes the grammar as well, or it would travel on to every worker."""
    if params is None or _KEY not in (params.extra_args or ()):
        return None
    sent = params.extra_args.pop(_KEY)
    # Tuples arrive as lists.
    fields: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in sent.items()}
    fields["watch"] = sent["watch"] and Watch(**sent["watch"])
    return GrammarEnding(**fields)


def prompt_ending(ending: object) -> tuple[int, ...]:
    """The tokens of the answer that the model reads with the prompt."""
    if not isinstance(ending, GrammarEnding):
        return ()
    return ending.opening if ending.shown is None else ending.shown


def as_draft_hints(api_key_number: int | None, prediction: str | None) -> dict[str, Any]:
    return {_DRAFT_KEY: [api_key_number, prediction]}


def take_draft_hints(params: SamplingParams) -> tuple[int | None, str | None]:
    api_key_number, prediction = (params.extra_args or {}).pop(_DRAFT_KEY, (None, None))
    return api_key_number, prediction


def as_batch_mark(is_batch: bool) -> dict[str, Any]:
    return {_BATCH_KEY: True} if is_batch else {}


def take_batch_mark(params: SamplingParams | None) -> bool:
    return bool(params and params.extra_args and params.extra_args.pop(_BATCH_KEY, False))


def as_branch_args(tokens: Sequence[int], trunk: bool) -> dict[str, Any]:
    return {_BRANCH_KEY: list(tokens), _TRUNK_KEY: trunk}


def take_branch(params: SamplingParams | None) -> list[int] | None:
    return params.extra_args.pop(_BRANCH_KEY, None) if params and params.extra_args else None


def is_trunk(params: SamplingParams | None) -> bool:
    return bool(params and params.extra_args and params.extra_args.get(_TRUNK_KEY))
