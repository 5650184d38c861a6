"""What a user's labelled rows teach a model: the rows most like an input, and the labelled values that occur in it."""
