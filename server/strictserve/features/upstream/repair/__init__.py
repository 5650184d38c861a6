"""What a repair worker does with a draft: all whose cost a schema or a draft decides. It needs no engine."""
