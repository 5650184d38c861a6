"""The running engine, as the front end sees it."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import asdict
from typing import Any

from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.outputs import RequestOutput
from vllm.sampling_params import RepetitionDetectionParams, RequestOutputKind, SamplingParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from strictserve.core import metrics
from strictserve.core.admission import current_request, engine_dead
from strictserve.core.errors import ApiError, StartError
from strictserve.core.generation import Delta, EngineRequest, GrammarEnding, Prompt, TokenLogprob
from strictserve.engine.config import EngineSetup
from strictserve.engine.images import ImageProcessor, engine_input
from strictserve.engine.messages import (
    KeptStates,
    Outcome,
    as_batch_mark,
    as_branch_args,
    as_draft_hints,
    as_extra_args,
    prompt_ending,
)
from strictserve.engine.outputs import OutputReader, raise_if_failed
from strictserve.engine.scheduler.costs import PassCost
from strictserve.engine.watchdog import Watchdog, cause_of_death, workers_of

_SCRAPE_WAIT_SECONDS = 0.5
_SHUTDOWN_SECONDS = 15
# No pass runs during a call to the workers, so a long answer takes several.
_PLACES_A_CALL = 128
# The passes whose cost the metrics show: their tokens, their requests, and the sum of those requests' lengths.
_SHOWN_PASSES = ((1, 1, 256), (16, 16, 4096), (256, 256, 65536), (256, 256, 524288), (1024, 16, 4096))


class Engine:
    def __init__(self, setup: EngineSetup) -> None:
        model, arguments = setup.config.model_config, setup.arguments
        self.tokenizer = setup.tokenizer
        self.vocabulary = setup.vocabulary
        self.jumps_forward = setup.jumps_off_because is None
        self.forces_opening = setup.forces_opening
        self.context_tokens: int = model.max_model_len
        self.max_sequences: int = setup.config.scheduler_config.max_num_seqs
        self._cache_config = setup.config.cache_config
        self.has_priorities: bool = setup.config.scheduler_config.policy == "priority"
        self.model_names: list[str] = [*(arguments.served_model_name or [arguments.model]), *setup.adapters]
        self.adapters = setup.adapters
        self._model_defaults = dict(model.get_diff_sampling_param())
        self.default_max_tokens: int | None = self._model_defaults.pop("max_tokens", None)
        self._max_logprobs: int = arguments.max_logprobs
        self._counting: asyncio.Task[None] | None = None
        self._releasing: set[asyncio.Task[None]] = set()
        self._is_data_parallel = setup.config.parallel_config.data_parallel_size > 1
        try:
            self._llm = AsyncLLM.from_vllm_config(
                setup.config,
                usage_context=UsageContext.OPENAI_API_SERVER,
                enable_log_requests=arguments.enable_log_requests,
                aggregate_engine_logging=arguments.aggregate_engine_logging,
                disable_log_stats=arguments.disable_log_stats,
            )
        except RuntimeError as error:
            raise StartError(f"the engine did not start: {error}") from None
        # Ray's actors are no processes of ours.
        self._cores = list(getattr(self._llm.engine_core.resources.engine_manager, "processes", ()))
        is_on_cpu = setup.config.device_config.device_type == "cpu"
        self.watchdog = Watchdog(self._llm.is_sleeping, workers_of(self._cores) if is_on_cpu else ())
        self.images = ImageProcessor(self._llm.renderer)
        self.media_domains: list[str] = model.allowed_media_domains or []

    @property
    def is_dead(self) -> bool:
        return bool(self._llm.errored)

    @property
    def block_tokens(self) -> int:
        """How many tokens a block of the prefix cache holds. The engine may raise the configured size as it starts."""
        return int(self._cache_config.effective_attention_block_size or self._cache_config.block_size)

    def kv_event_sources(self) -> dict[str, Any]:
        """Where each data parallel rank publishes the blocks that it caches and evicts, if it does."""
        # vllm-router silently passes over a source that does not name its wire format.
        wire = {"encoding": "msgpack", "schema_version": 1}
        return {str(rank): asdict(source) | wire for rank, source in self._llm.get_kv_event_sources().items()}

    def cause_of_death(self) -> str:
        return cause_of_death(self._cores)

    def spelling(self, token: int) -> bytes:
        """A token's bytes, or its name if it adds none to the text."""
        return self.vocabulary.token_bytes(token) or (self.tokenizer.convert_ids_to_tokens(token) or "").encode()

    async def load_adapters(self) -> None:
        """At start-up, since one that fails to load in a request's pass would end the engine."""
        for name, adapter in self.adapters.items():
            try:
                await self._llm.add_lora(adapter)
            except Exception as error:  # The worker's own error arrives as a plain one.
                raise StartError(f"cannot load the adapter {name!r} from {adapter.lora_path}: {error}") from None

    async def generate(self, request: EngineRequest) -> AsyncGenerator[Delta]:
        """Closing the generator aborts the request."""
        if 0 <= self._max_logprobs < (request.sampling.logprobs or 0):
            message = f"This server gives at most {self._max_logprobs} logprobs for a token."
            raise ApiError(message, param="logprobs", code="invalid_value")
        reader = OutputReader(request, self.vocabulary)
        prompt = request.prompt.extended(prompt_ending(request.ending))
        with _as_api_errors():
            async with self._run(prompt, sampling_params(request, self._model_defaults), request.priority) as outputs:
                async for output in outputs:
                    yield reader.read(output)

    async def share(self, prefix: Prompt) -> int:
        """Computes a prefix once for the requests that follow. Returns how much of it was cached already."""
        return (await self._branch(prefix, prefix.tokens[-1:], trunk=True)).num_cached_tokens or 0

    async def weigh(self, prompt: Prompt, tokens: Sequence[int]) -> list[float]:
        """The logits of these tokens after the prompt, up to a constant."""
        (completion,) = (await self._branch(prompt, tokens, trunk=False)).outputs
        return [completion.logprobs[0][token].logprob for token in tokens]

    @contextmanager
    def kept_states(self) -> Iterator[str]:
        """A `states_key`. The requests that use it must have ended or been aborted when the block ends."""
        key = uuid.uuid4().hex
        try:
            yield key
        finally:
            self._releasing.add(task := asyncio.create_task(self._release(key)))
            task.add_done_callback(self._releasing.discard)

    async def unmasked_logprobs(self, key: str, tokens: dict[int, int], most: int) -> dict[int, TokenLogprob]:
        """For a finished answer's tokens, by their places in it, each with the `most` likeliest in that place."""
        found, places = {}, list(tokens)
        for start in range(0, len(places), _PLACES_A_CALL):
            some = places[start : start + _PLACES_A_CALL]
            with _as_api_errors():
                arguments = (key, some, [tokens[place] for place in some], most)
                replies = await self._llm.collective_rpc("unmasked_logprobs", args=arguments)
            if not (rows := next(filter(None, replies), None)):
                raise ApiError("The engine did not compute all of the answer, so it has no confidence.", status=500)
            for place, (logprob, likeliest, logprobs) in zip(some, rows, strict=True):
                found[place] = TokenLogprob(tokens[place], logprob, list(zip(likeliest, logprobs, strict=True)))
        return found

    async def refresh_metrics(self) -> None:
        """Workers answer between passes, so behind a long pass a scrape goes on with the counts that it has."""
        if self._counting is None or self._counting.done():
            self._counting = asyncio.create_task(self._collect_counts())
        await asyncio.wait([self._counting], timeout=_SCRAPE_WAIT_SECONDS)

    def shut_down(self) -> None:
        self._llm.shutdown(timeout=_SHUTDOWN_SECONDS)
        # Its finaliser would shut down again, and fail noisily in an interpreter that is half gone.
        self._llm.shutdown = lambda: None

    def _run(
        self, prompt: Prompt, params: SamplingParams, priority: int = 0
    ) -> aclosing[AsyncGenerator[RequestOutput]]:
        adapter = self.adapters.get(prompt.model or "")
        # Of a call to the workers, vLLM returns only the first engine's reply.
        rank = 0 if self._is_data_parallel and KeptStates.of(params) else None
        options = {"lora_request": adapter, "data_parallel_rank": rank, "priority": priority}
        return aclosing(self._llm.generate(engine_input(prompt), params, uuid.uuid4().hex, **options))

    async def _release(self, key: str) -> None:
        with suppress(EngineDeadError):
            await self._llm.collective_rpc("release_states", args=(key,))

    async def _branch(self, prompt: Prompt, tokens: Sequence[int], trunk: bool) -> RequestOutput:
        with _as_api_errors():
            params = branch_params(tokens, trunk)
            async with self._run(prompt, params) as outputs:
                (output,) = [output async for output in outputs]
        (completion,) = output.outputs
        raise_if_failed(completion, Outcome.of(completion.stop_reason))
        return output

    async def _collect_counts(self) -> None:
        with suppress(EngineDeadError):
            counts, *_ = await self._llm.collective_rpc("take_counts")
            for name, count in counts.items():
                getattr(metrics, name).inc(count)
            cost = PassCost(**await self._llm.engine_core.call_utility_async("pass_cost"))
            for shape in _SHOWN_PASSES:
                metrics.pass_seconds.labels(*shape).set(cost.seconds(*shape))


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except VLLMClientError as error:
        raise ApiError(str(error), param=getattr(error, "parameter", None), code="invalid_value") from None
    except GracefulHTTPError as error:
        raise ApiError(str(error), status=error.http_status) from None
    except EngineDeadError:
        raise engine_dead() from None


def _batch_mark() -> dict[str, Any]:
    context = current_request.get()
    return as_batch_mark(bool(context and context.is_batch))


def branch_params(tokens: Sequence[int], trunk: bool) -> SamplingParams:
    return SamplingParams(
        max_tokens=1,
        temperature=0,
        logprobs=None if trunk else len(tokens),
        detokenize=False,
        extra_args=as_branch_args(tokens, trunk) | _batch_mark(),
        output_kind=RequestOutputKind.FINAL_ONLY,
        skip_clone=True,
    )


def sampling_params(request: EngineRequest, model_defaults: dict[str, Any]) -> SamplingParams:
    fields = model_defaults | {name: value for name, value in asdict(request.sampling).items() if value is not None}
    if "seed" in fields:
        fields["seed"] %= 2**63  # vLLM reads -1 as no seed.
    if "repetition_detection" in fields:
        fields["repetition_detection"] = RepetitionDetectionParams(**fields["repetition_detection"])
    ending = request.ending
    if isinstance(ending, GrammarEnding):
        # A budget counts the document's tokens, and the end token comes on top.
        total = request.max_tokens if ending.budget is None else ending.budget + 1 + ending.max_retracted
        fields |= {"max_tokens": total - len(ending.opening), "detokenize": False, "extra_args": as_extra_args(ending)}
        if ending.states_key:
            fields["extra_args"] |= KeptStates(ending.states_key, len(request.prompt.tokens)).as_extra_args()
    else:
        fields |= {"max_tokens": request.max_tokens, **asdict(ending)}
    context = current_request.get()
    hints = as_draft_hints(context.api_key_number if context else None, fields.pop("prediction", None))
    fields["extra_args"] = fields.get("extra_args", {}) | hints | _batch_mark()
    return SamplingParams(**fields, output_kind=RequestOutputKind.DELTA, skip_clone=True)
