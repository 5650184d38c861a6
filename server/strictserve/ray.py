"""The callable for Ray Data's `map_batches`."""

from strictserve.cli.ray.actors import Extractor

__all__ = ["Extractor"]
