"""A tokenizer, reduced and indexed for masking."""
