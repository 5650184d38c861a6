"""Reads the file that `strictserve calibrate` writes."""

import json
from pathlib import Path
from typing import Any

from strictserve.cli.text_files import decode
from strictserve.core.calibration import Calibration
from strictserve.core.errors import ApiError, StartError


def load_calibration(path: Path) -> dict[str, Any]:
    """Also takes a whole reply of /v1/calibrations. Raises StartError."""
    try:
        stored = json.loads(decode(path.read_bytes()))
        return Calibration.read(stored.get("calibration", stored) if isinstance(stored, dict) else stored).model_dump()
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise StartError(f"{path} is not JSON: {error}") from None
    except ApiError as error:
        raise StartError(f"{path}: {error}") from None
