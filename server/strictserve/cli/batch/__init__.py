"""The client side of `strictserve extract`: a file of inputs in, and one of results out."""
