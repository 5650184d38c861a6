"""Runs scheduling scenarios on the real engine, in this process, and writes what happened as JSON.

    python -m tests.e2e.engine.scenarios OUTPUT_FOLDER v1|v2 PATH...

vLLM picks its runner as it is imported, and sets up one engine a process. So each path is a fork, after the imports.
"""

import importlib
import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from unittest.mock import Mock, patch

from strictserve.core.admission import RequestContext, current_request
from strictserve.core.generation import EngineRequest, FreeEnding, GrammarEnding, Prompt, Sampling
from strictserve.core.settings import Settings
from strictserve.core.watch import Watch
from strictserve.engine.environment import prepare_environment
from tests.e2e.engine.kept_states import kept_states
from tests.e2e.engine.slow_masks import slow_masks
from tests.support.models import MODEL, chat_tokens, tokenizer

SCHEMA = {
    "type": "object",
    "properties": {
        "animal": {"enum": ["cat", "dog", "horse"]},
        "legs": {"type": "integer", "minimum": 0, "maximum": 9},
        "colour": {"type": "string", "maxLength": 6},
        "is_a_pet": {"type": "boolean"},
    },
    "required": ["animal", "legs", "colour", "is_a_pet"],
    "additionalProperties": False,
}
COPY_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 24}, "city": {"type": "string", "maxLength": 24}},
    "required": ["name", "city"],
    "additionalProperties": False,
}
# Right at first, and then wrong.
PREDICTION = '{"name": "Ana Lopez", "city": "Old Zanzibar Town"}'
PENALTIES = {"frequency_penalty": 0.5, "presence_penalty": 0.3, "repetition_penalty": 1.2}
BLOCK_TOKENS = 32
# Two prompts of two blocks each fit, and only one of them can grow.
BLOCKS = 6
TRUNK_TOKENS = 45

NGRAM = '{"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_min": 1, "prompt_lookup_max": 2}'
SYNC, ASYNC = "--no-async-scheduling", "--async-scheduling"
# Each of two requests gets half of a pass, so that they grow side by side and compete for the last block.
CHUNKS = ["--max-num-batched-tokens", "8", "--long-prefill-token-threshold", "4"]
PATHS = {
    "v1-sync": [SYNC],  # What a CPU runs.
    "v1-async": [ASYNC],
    "v1-sync-ngram-and-chunks": [SYNC, "--speculative-config", NGRAM, *CHUNKS],
    "v2-async": [ASYNC],  # What a GPU runs. On a CPU, V2 goes through Triton's interpreter.
    "v2-sync": [SYNC],
}
WORKERS = {"v1-one-worker": [SYNC], "v1-two-workers": [SYNC, "--tensor-parallel-size", "2"]}


def choose_runner(runner):
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(runner == "v2"))
    prepare_environment()
    if not version("torch").endswith("+cpu"):
        return  # A GPU takes every path as it is.
    if runner == "v2":
        os.environ["TRITON_INTERPRET"] = "1"
        from triton.backends import backends

        # vLLM turns Triton off on a CPU unless it sees this backend. The interpreter needs none.
        backends["cpu"] = next(iter(backends.values()))
        import vllm.triton_utils  # noqa: F401

        del backends["cpu"]
        from vllm.v1.worker.gpu.sample.gumbel import gumbel_sample

        # The interpreter takes as long for a block of 1,024 logits as for a far larger one, and a draft has many rows.
        code = gumbel_sample.__code__
        gumbel_sample.__code__ = code.replace(co_consts=tuple(16384 if c == 1024 else c for c in code.co_consts))

    from vllm.platforms.cpu import CpuPlatform

    update_config = CpuPlatform.check_and_update_config

    def keep_scheduler(config):
        chosen = config.scheduler_config.async_scheduling
        update_config(config)
        config.scheduler_config.async_scheduling = chosen

    CpuPlatform.check_and_update_config = staticmethod(keep_scheduler)


class Bench:
    def __init__(self, flags, model=MODEL):
        from vllm.v1.engine.llm_engine import LLMEngine

        from strictserve.engine.config import configure
        from strictserve.engine.scheduler.costs import PassCost
        from strictserve.workers.compiling import Compiled, SchemaCompiler
        from strictserve_grammar import Compiler

        fixed = f"--dtype float32 --max-model-len 160 --max-num-seqs 4 --block-size {BLOCK_TOKENS}"
        fixed += f" --num-gpu-blocks-override {BLOCKS} --logprobs-mode processed_logits --gpu-memory-utilization 0.2"
        setup = configure([model, *fixed.split(), *flags], Settings())
        self.engine = LLMEngine.from_vllm_config(setup.config)
        self.scheduler = self.engine.engine_core.engine_core.scheduler
        self.compile = SchemaCompiler(setup.vocabulary)
        # In the fixed layout, which has an opening and the longest jumps. `copying` has any layout.
        self.compiled = Compiled.of(Compiler(setup.vocabulary).json_schema(SCHEMA), False)
        self.makes_drafts = self.scheduler.makes_drafts
        # As if a pass cost far more than its tokens, so that unlikely drafts are made and rejected too.
        self.measured = self.scheduler.costs.record = Mock(wraps=self.scheduler.costs.record)
        self.scheduler.costs.pin(PassCost(fixed=40, per_token=1, per_request=1))
        self.scheduler.clock = lambda: 0  # The passes of a scenario must not depend on this machine's speed.
        self.started = 0
        self.drafted = False

    def constrained(self, prompt, max_tokens=60, **sampling):
        ending = GrammarEnding(self.compiled.grammar, self.compiled.opening)
        return EngineRequest(
            Prompt(prompt), max_tokens, Sampling(**{"temperature": 0, "logprobs": 20, **sampling}), ending
        )

    def copying(self, prompt, prediction=PREDICTION, budget=None, **sampling):
        compiled = self.compile(json.dumps(COPY_SCHEMA), closing=budget is not None)
        sampling = Sampling(**{"temperature": 0, "logprobs": 20, "prediction": prediction, **sampling})
        return EngineRequest(Prompt(prompt), 40, sampling, GrammarEnding(compiled.grammar, compiled.opening, budget))

    def branch(self, *branches, trunk=False, salt=None):
        """Each is a prompt and the tokens to weigh after it."""
        from vllm.inputs import tokens_input

        from strictserve.engine.client import branch_params

        results = {}
        for prompt, tokens in branches:
            self.started += 1
            params = branch_params(tokens, trunk)
            self.engine.add_request(str(self.started), tokens_input(prompt, cache_salt=salt), params)
            results[str(self.started)] = {"prompt": prompt, "tokens": tokens}
        while self.engine.has_unfinished_requests():
            for output in self.engine.step():
                result = results[output.request_id]
                result["cached_tokens"] = output.num_cached_tokens
                result["logits"] = trunk or [output.outputs[0].logprobs[0][t].logprob for t in result["tokens"]]
        self.engine.collective_rpc("take_counts")  # Or the next run would count these passes as its own.
        return list(results.values())

    def run(self, *jobs, drafts=True, preempt_after_tokens=None, late=None):
        """`late` is an online job that comes once the others, which are then a batch's, all have a token."""
        from vllm.inputs import tokens_input

        from strictserve.engine.client import sampling_params
        from strictserve.engine.messages import DraftCounts, Outcome, read_overrulings

        self.scheduler.makes_drafts = drafts and self.makes_drafts
        self.engine.collective_rpc("take_counts")  # The passes of earlier branches are not this run's.
        results, requests = {}, []

        def add(job):
            self.started += 1
            opening = list(getattr(job.ending, "opening", ()))
            inputs = tokens_input(job.prompt.tokens + opening, cache_salt=job.prompt.cache_salt)
            self.engine.add_request(str(self.started), inputs, sampling_params(job, {}))
            results[str(self.started)] = {"prompt": job.prompt.tokens, "opening": opening, "tokens": [], "logits": []}
            *_, request = self.scheduler.requests.values()
            requests.append(request)
            while request.use_structured_output and not request.structured_output_request.is_grammar_ready:
                pass  # Loaded first, so that the scenario does not depend on timing.

        online = current_request.set(RequestContext(is_batch=True) if late else current_request.get())
        for job in jobs:
            add(job)
        current_request.reset(online)

        dropped = False
        while self.engine.has_unfinished_requests():
            for output in self.engine.step():
                result, (completion,) = results[output.request_id], output.outputs
                result["tokens"] += completion.token_ids
                result["logits"] += [[(t, entry.logprob) for t, entry in row.items()] for row in completion.logprobs]
                result |= {"finish_reason": completion.finish_reason, "cached_tokens": output.num_cached_tokens}
                result |= vars(DraftCounts.read_from(output)) | vars(Outcome.of(completion.stop_reason))
                result["overrulings"] = read_overrulings(output)
            if late and all(request.num_output_tokens for request in requests):
                add(late)
                late = None
            if preempt_after_tokens and requests[0].num_output_tokens >= preempt_after_tokens:
                self.scheduler.running.remove(requests[0])
                self.scheduler._preempt_request(requests[0], 0, drop_stale_output=True)
                self.scheduler.prev_step_scheduled_req_ids.clear()
                preempt_after_tokens = None
            self.drafted |= any(request.use_structured_output and request.spec_token_ids for request in requests)
            dropped |= any(request.drop_stale_output for request in requests)
        return {
            "requests": list(results.values()),
            "preemptions": sum(request.num_preemptions for request in requests),
            "dropped_a_pass": dropped,
            **self.engine.collective_rpc("take_counts")[0],
        }


def prompt_of(text, tokens):
    """A chat prompt, padded to an exact length."""
    for padding in range(tokens):
        prompt = chat_tokens([{"role": "system", "content": text + " ok" * padding}, {"role": "user", "content": "Go"}])
        if len(prompt) == tokens:
            return prompt
    raise ValueError(f"{text!r} is too long")


def score(bench):
    trunk = prompt_of("Rate a film.", TRUNK_TOKENS)
    bench.branch((trunk, [0]), trunk=True)
    # The third parts from the trunk inside its last block, and the fourth has another salt.
    branches = [([*trunk, 500], [7, 300, 9000]), ([*trunk, 600, 700], [40, 41]), ([*trunk[:-1], 99, 500], [7, 300])]
    return bench.branch(*branches) + bench.branch(branches[0], salt="other")


def common_tail(bench):
    """Prompts that start with the same 41 tokens, one after another. The last but one leaves them after 37."""
    start = list(range(2000, 2041))
    prompts = [[*start, 500 + number, 600, 700] for number in range(3)] + [[*start[:37], 9, 9], [*start, 501, 600, 700]]
    return [bench.branch((prompt, [7, 300]))[0] for prompt in prompts]


def seeded(bench):
    """The same seeded request alone, and then in chunks beside an unseeded one."""
    job = bench.constrained(prompt_of("Any animal.", 30), max_tokens=20, temperature=1.5, seed=7)
    unseeded = EngineRequest(
        Prompt(job.prompt.tokens[:5]), 6, Sampling(temperature=1, logprobs=1), FreeEnding(ignore_eos=True)
    )
    alone = bench.run(job)
    bench.scheduler.max_num_scheduled_tokens = 8
    return [run["requests"][-1]["tokens"] for run in (alone, bench.run(unseeded, job))]


def letter(tokens=50, name="Ana Lopez"):
    return prompt_of(f"I am {name}, from New York City. Give my name and city in JSON.", tokens)


def drafts(bench):
    """Each run with drafts, and most of them without too."""
    echo = prompt_of("Say: the red fox ran to the old mill. The red fox ran to the old mill.", 44)
    prediction = "The red fox ran to the new barn and slept."
    free = EngineRequest(
        Prompt(echo), 10, Sampling(temperature=0, logprobs=20, prediction=prediction), FreeEnding(ignore_eos=True)
    )
    seeded = bench.copying(letter(), temperature=0.8, seed=3)
    pairs = {
        "copied": [bench.copying(letter())],
        "beside_free": [free, bench.copying(letter(), **PENALTIES)],
        "seeded": [seeded, bench.copying(letter(), budget=12)],
    }
    runs = {name: [bench.run(*jobs, drafts=each) for each in (True, False)] for name, jobs in pairs.items()}
    current_request.set(RequestContext(api_key_number=9))  # Or one draft could hold the whole answer again.
    rivals = [bench.copying(letter(56, name)) for name in ("Ana Lopez", "Bo Li")]
    return runs | {"preempted": bench.run(*rivals, preempt_after_tokens=9)}


def samples(bench):
    """Many answers of two tokens, with no seed. The first is always drafted."""
    prompt = prompt_of("Name a colour.", 33)
    sampling = Sampling(temperature=1, top_k=3, logprobs=3)
    plain = EngineRequest(Prompt(prompt), 2, sampling, FreeEnding(ignore_eos=True))
    second_likeliest = sorted(bench.run(plain)["requests"][0]["logits"][0], key=lambda pair: -pair[1])[1][0]
    prediction = tokenizer().decode([second_likeliest])
    return bench.run(*[replace(plain, sampling=replace(sampling, prediction=prediction))] * 200)


def strangers(bench):
    """The first draft of an answer that has nothing to copy, after another has written a name."""
    schedule, drafted = bench.scheduler.schedule, []

    def watched(*args):
        output = schedule(*args)
        drafted.extend(output.scheduled_spec_decode_tokens.values())
        return output

    def drafts_of(prompt, api_key_number, cache_salt, max_tokens):
        drafted.clear()
        current_request.set(RequestContext(api_key_number=api_key_number))
        job = replace(bench.copying(prompt, prediction=None), max_tokens=max_tokens)
        bench.run(replace(job, prompt=Prompt(prompt, cache_salt=cache_salt)))
        return [tokenizer().decode(tokens) for tokens in drafted]

    bench.scheduler.schedule = watched
    drafts_of(letter(name="Zebulon Quill"), 1, "a", 15)
    callers = {"other_key": (2, "a"), "other_salt": (1, "b"), "no_salt": (1, None), "same": (1, "a")}
    return {name: drafts_of(prompt_of("Invent someone.", 24), *caller, 13) for name, caller in callers.items()}


def overlapped(bench, prompt):
    """The two ways in which an asynchronous scheduler plans a pass while another runs."""
    from strictserve.engine.scheduler.costs import PassCost

    scheduler = bench.scheduler
    usual_steps, usual_cost = scheduler.pacing.plain_steps, scheduler.costs.fitted
    scheduler.pacing.plain_steps = 0  # So that every jump comes as a surprise.
    runs = {"ahead": bench.run(bench.constrained(prompt), drafts=False)}
    scheduler.pacing.plain_steps = usual_steps
    scheduler.costs.pin(PassCost(per_token=1, per_request=8))  # Nothing is gained by sharing a pass.
    bench.measured.reset_mock()
    runs["in_groups"] = bench.run(*(bench.copying(letter(40, name)) for name in ("Al", "Bo")))
    scheduler.costs.pin(usual_cost)
    return runs | {"requests_in_passes": [call.args[1] for call in bench.measured.call_args_list]}


def watched(bench):
    """The model wants to start with prose, and its drafts are right at first."""
    job = bench.copying(letter())
    return bench.run(replace(job, ending=replace(job.ending, watch=Watch())))


def beside_a_batch(bench):
    """An online request arrives when a batch holds every KV block that it could use, or else every slot."""
    scheduler, runs = bench.scheduler, {}
    schedule, seam, passes = scheduler.schedule, scheduler._seam, []

    def noted(*args):
        output = schedule(*args)
        passes.append([scheduler.requests[each].priority > 0 for each in output.num_scheduled_tokens])
        return output

    def free(prompt, tokens):
        return EngineRequest(Prompt(prompt), tokens, Sampling(temperature=0, logprobs=20), FreeEnding(ignore_eos=True))

    with (
        patch.object(scheduler, "schedule", noted),
        patch.object(scheduler.batch_work, "clock", count(0, 0.02).__next__),
    ):
        for short_of, slots, tokens, sits_out in (("blocks", 4, 36, True), ("slots", 2, 20, False)):
            passes.clear()
            batch = [free(prompt_of("Count.", tokens), 12), bench.constrained(prompt_of("A dog.", tokens), 60)]
            late = free(prompt_of("Name a sea.", tokens), 2)
            with patch.object(seam, "_max_running", slots), patch.object(scheduler.batch_work, "sits_out", sits_out):
                scheduler.max_num_active_reqs = slots
                runs[short_of] = bench.run(*batch, drafts=False, late=late) | {"passes": list(passes)}
    scheduler.max_num_active_reqs = seam._max_running
    return runs


def run_path(output_file, flags):
    bench = Bench(flags)
    is_default = flags == [ASYNC if bench.scheduler.use_v2_model_runner else SYNC]
    with_slow_masks = slow_masks(bench, prompt_of("Name a river.", 24)) if is_default else None
    # On a slow machine a request could otherwise be set aside for its masks, and lose its jumps.
    bench.scheduler.slow_masks._take_over = lambda request_id: False
    if flags == [ASYNC]:  # The V2 runner then samples each request's draft by itself.
        bench.engine.collective_rpc(lambda worker: setattr(worker._hooks, "rows_at_once", 2))
    cat = prompt_of("Describe a black cat in JSON: animal, legs, colour, is_a_pet.", 50)
    free = EngineRequest(
        Prompt(prompt_of("Name a river.", 24)), 5, Sampling(temperature=0, logprobs=20), FreeEnding(ignore_eos=True)
    )
    rivals = [prompt_of(f"{animal}: describe it in JSON.", 54) for animal in ("A wild horse", "My dog")]
    is_a_cpus = is_default and not bench.scheduler.use_v2_model_runner
    report = {
        "alone": bench.run(bench.constrained(cat), drafts=False),
        "prefix_hit_beside_free": bench.run(free, bench.constrained(cat, **PENALTIES)),
        "preempted": bench.run(*map(bench.constrained, rivals)),
        "cut_in_a_jump": bench.run(bench.constrained(cat, max_tokens=len(bench.compiled.opening) + 4)),
        "branches": score(bench),
        "common_tail": common_tail(bench),
        "drafts": drafts(bench) if bench.makes_drafts else None,
        "samples": samples(bench) if is_a_cpus else None,
        "strangers": strangers(bench) if is_a_cpus else None,
        "seeded": seeded(bench) if is_a_cpus else None,
        "kept_states": kept_states(bench, bench.constrained(cat), bench.copying(letter(56, "Bo Li"))),
        "watched": watched(bench),
        "slow_masks": with_slow_masks,
        "overlapped": overlapped(bench, cat) if ASYNC in flags else None,
        "beside_a_batch": beside_a_batch(bench)
        if len(flags) == 1 and not bench.scheduler.use_v2_model_runner
        else None,
        "timed_passes": [call.args for call in bench.measured.call_args_list],
        "scheduler": [kind.__name__ for kind in type(bench.scheduler).__mro__],
        "drafted": bench.drafted,
        "runner_is_v2": bench.scheduler.use_v2_model_runner,
        "free_blocks": bench.scheduler.kv_cache_manager.block_pool.get_num_free_blocks(),
    }
    output_file.write_text(json.dumps(report))


def run_workers(output_file, flags):
    """gpt2's heads divide by two. Any tokens do for a prompt."""
    bench = Bench(flags, "openai-community/gpt2")
    prompts = [list(range(start, start + 54)) for start in (1000, 5000)]
    free = EngineRequest(Prompt(prompts[0][:9]), 3, Sampling(temperature=0, logprobs=20), FreeEnding(ignore_eos=True))
    report = {
        "workers": len(bench.engine.collective_rpc("take_counts")),
        "beside_free": bench.run(free, bench.constrained(prompts[0])),
        "preempted": bench.run(*map(bench.constrained, prompts[::-1])),
        "branches": score(bench),
    }
    output_file.write_text(json.dumps(report))
    bench.engine.engine_core.shutdown()


def in_forks(jobs):
    """Each is a function and its arguments. One that fails leaves no report, and the others still run."""
    for module in ("strictserve.engine.client", "strictserve.engine.scheduler.schedulers", "vllm.v1.engine.llm_engine"):
        importlib.import_module(module)
    for target, *args in jobs:
        process = multiprocessing.get_context("fork").Process(target=target, args=args)
        process.start()
        process.join()


def run_by_runner(module, names, folder):
    def run(runner):
        command = [sys.executable, "-m", module, str(folder), runner, *sorted(n for n in names if n.startswith(runner))]
        root = Path(__file__).parents[3]
        subprocess.run(command, cwd=root, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, timeout=1700)

    # Most of a run is imports and the interpreter, on one core.
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, {name.split("-")[0] for name in names}))
    return folder


if __name__ == "__main__":
    folder, runner, *paths = sys.argv[1:]
    choose_runner(runner)
    in_forks(
        (run_workers, Path(folder, path), WORKERS[path])
        if path in WORKERS
        else (run_path, Path(folder, path), PATHS[path])
        for path in paths
    )
