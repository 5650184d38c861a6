"""The client side of `strictserve extract`: a JSON Lines file in, and one of results out."""
