"""Our Prometheus metrics. They share the default registry with vLLM's."""

from prometheus_client import Counter, Gauge, Histogram

grammar_cache_hits = Counter("strictserve_grammar_cache_hits", "Constraints that needed no compilation of their own.")
grammar_cache_misses = Counter("strictserve_grammar_cache_misses", "Constraints sent to a compile worker.")
grammar_cache_bytes = Gauge("strictserve_grammar_cache_bytes", "Bytes in the front end's grammar cache.")
compile_seconds = Histogram("strictserve_compile_seconds", "Time to compile a constraint, waiting included.")
compile_peak_memory = Gauge("strictserve_compile_peak_memory_bytes", "The most memory that a compile worker has held.")
last_check_failures = Counter("strictserve_last_check_failures", "Finished answers that did not pass the validator.")
closed_early = Counter("strictserve_closed_early", "Answers that the token limit steered to an ending.")

forward_passes = Counter("strictserve_forward_passes", "Forward passes of the model, whatever their batch size.")
masks = Counter("strictserve_masks", "Token masks applied to logits.")
late_masks = Counter("strictserve_late_masks", "Token masks that were not ready when their forward pass ended.")
mask_seconds = Counter("strictserve_mask_seconds", "Time spent computing token masks.")
mask_wait_seconds = Counter("strictserve_mask_wait_seconds", "Time that finished forward passes waited for masks.")
forced_tokens = Counter("strictserve_forced_tokens", "Answer tokens that a grammar forced, with no sampling.")
sampled_tokens = Counter("strictserve_sampled_tokens", "Answer tokens that the model sampled.")
