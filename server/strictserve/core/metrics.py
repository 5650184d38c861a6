"""Our Prometheus metrics. They share the default registry with vLLM's."""

from prometheus_client import Counter, Gauge, Histogram

_MAX_LABELS = 64
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)

requests = Counter("strictserve_requests", "Finished requests. Status 499 is a hang-up.", ["route", "status"])
request_seconds = Histogram("strictserve_request_seconds", "Time to the last byte.", ["route"], buckets=_SECONDS)
requests_in_flight = Gauge("strictserve_requests_in_flight", "Requests admitted and not yet finished.")
queue_length = Gauge("strictserve_queue_length", "Requests and sequences that wait for their first token.")
queue_limit = Gauge("strictserve_queue_limit", "The queue length at which requests are refused.")
refusals = Counter("strictserve_refusals", "Requests that got a 4xx error.", ["cause"])
failures = Counter("strictserve_failures", "Requests that got a 5xx error, perhaps inside a stream.", ["cause"])
ignored_fields = Counter("strictserve_ignored_fields", "Requests with a field or tool that was ignored.", ["field"])
worker_deaths = Counter("strictserve_worker_deaths", "Worker processes that died by themselves.")

store_failures = Counter("strictserve_store_failures", "Calls to the store that failed or got no answer.")
batch_backlog = Gauge(
    "strictserve_batch_backlog", "Unanswered requests in the running batches that this replica serves."
)
batch_requests = Counter("strictserve_batch_requests", "Requests of batches that this replica ran.", ["outcome"])

grammar_cache_hits = Counter("strictserve_grammar_cache_hits", "Constraints that needed no compilation of their own.")
grammar_cache_misses = Counter("strictserve_grammar_cache_misses", "Constraints sent to a grammar worker.")
grammar_cache_bytes = Gauge("strictserve_grammar_cache_bytes", "Bytes in the front end's grammar cache.")
compile_seconds = Histogram("strictserve_compile_seconds", "Time to compile a constraint, waiting included.")
compile_peak_memory = Gauge("strictserve_compile_peak_memory_bytes", "The most memory that a grammar worker has held.")
last_check_failures = Counter("strictserve_last_check_failures", "Finished answers that did not pass the validator.")
closed_early = Counter("strictserve_closed_early", "Answers that the token limit steered to an ending.")
retracted_values = Counter("strictserve_retracted_values", "Verbatim strings that left the source and became null.")
converted_values = Counter("strictserve_converted_values", "Dates, times and amounts converted from a text's form.")

forward_passes = Counter("strictserve_forward_passes", "Forward passes of the model, whatever their batch size.")
pass_seconds = Gauge(
    "strictserve_pass_seconds",
    "The device's time for a pass of this size, by a fit to the passes so far.",
    ["tokens", "requests", "context"],
)
masks = Counter("strictserve_masks", "Token masks applied to logits.")
late_masks = Counter("strictserve_late_masks", "Token masks that were not ready when their forward pass ended.")
mask_seconds = Counter("strictserve_mask_seconds", "Time spent computing token masks.")
mask_wait_seconds = Counter("strictserve_mask_wait_seconds", "Time that finished forward passes waited for masks.")
forced_tokens = Counter("strictserve_forced_tokens", "Answer tokens that a grammar forced, with no sampling.")
sampled_tokens = Counter("strictserve_sampled_tokens", "Answer tokens that the model sampled.")
drafted_tokens = Counter("strictserve_drafted_tokens", "Guessed tokens that a forward pass verified.")
accepted_tokens = Counter("strictserve_accepted_tokens", "Drafted tokens that the model sampled too.")

# An alert on a counter's increase misses the first error unless the series was there before it.
_causes = {refusals: {"queue_full"}, failures: {"http_500", "request_timeout", "shutting_down"}}
for _counter, _known in _causes.items():
    for _cause in _known:
        _counter.labels(_cause)


def count_error(cause: str, status: int) -> str:
    """Counts it, and returns its label. There is a limit to those, wherever an error's code came from."""
    return _count(refusals if status < 500 else failures, cause)


def count_ignored(name: str) -> None:
    _count(ignored_fields, name)


def _count(counter: Counter, label: str) -> str:
    known = _causes.setdefault(counter, set())
    if label not in known and len(known) >= _MAX_LABELS:
        label = "other"
    known.add(label)
    counter.labels(label).inc()
    return label
