"""The scenario for `confidence`: logprobs from the hidden states that a worker kept."""

from dataclasses import replace


def kept_states(bench, *jobs):
    """The run, with each token's logprob before the mask."""
    keys = [str(number) for number in range(len(jobs))]
    keeping = [replace(job, ending=replace(job.ending, states_key=key)) for job, key in zip(jobs, keys, strict=True)]
    run = bench.run(*keeping)
    for key, result in zip(keys, run["requests"], strict=True):
        tokens = result["opening"] + result["tokens"]
        rows = bench.engine.collective_rpc("unmasked_logprobs", args=(key, list(range(len(tokens))), tokens, 1))[0]
        bench.engine.collective_rpc("release_states", args=(key,))
        result["unmasked"] = [logprob for logprob, *_ in rows]
    return run
