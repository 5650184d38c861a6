"""The flags of `strictserve serve` that choose the store."""

import argparse
import math
import os
from typing import Any

from strictserve.cli import flag_values
from strictserve.core.errors import StartError
from strictserve.core.store_settings import DEFAULT_DAYS, DEFAULT_GIB, URL_VARIABLE, StoreSettings


def add_flags(group: Any) -> None:
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--store",
        metavar="URL",
        help=f"an SQLite or PostgreSQL URL (default: ${URL_VARIABLE}, or else a file in $XDG_STATE_HOME/strictserve)",
    )
    either.add_argument("--no-store", action="store_true", help="write nothing, and refuse what needs the store")
    group.add_argument(
        "--store-files",
        metavar="PLACE",
        help="a folder or s3://BUCKET/PREFIX for files' content (default: beside an SQLite file, or in PostgreSQL)",
    )
    group.add_argument(
        "--store-max-gib",
        type=flag_values.positive,
        default=DEFAULT_GIB,
        metavar="GIB",
        help="refuse new objects once the store holds this much (default: %(default)s)",
    )
    group.add_argument(
        "--store-days",
        type=flag_values.positive,
        default=DEFAULT_DAYS,
        metavar="DAYS",
        help="delete each object after this long (default: %(default)s)",
    )


def read_settings(options: argparse.Namespace) -> StoreSettings | None:
    """A mistake in an address is reported here, before the model loads."""
    if options.no_store:
        return None
    # These are imported late, because --help should be quick.
    from strictserve.store.locations import check_files_location, default_url, read_url

    url = os.environ.get(URL_VARIABLE, default_url()) if options.store is None else options.store
    # An empty value is most likely a secret that was not filled in. Each replica would then get a store of its own.
    if not url.strip():
        source = URL_VARIABLE if options.store is None else "--store"
        raise StartError(f"{source} is empty. Give it a database URL, or leave it out to use an SQLite file.")
    read_url(url)
    if options.store_files is not None:
        check_files_location(options.store_files)
    max_bytes, seconds = int(options.store_max_gib * 2**30), math.ceil(options.store_days * 86400)
    return StoreSettings(url, options.store_files, max_bytes, seconds)
