"""What `predict` writes: a line of CSV for each example, a batch at a time."""

import logging
import time
from collections.abc import Iterable, Sequence
from typing import IO, Any

from lipnets.reports import text

log = logging.getLogger(__name__)

SHOWN_ERRORS, QUIET_SECONDS = 3, 15


def write(
    file: IO[str], header: Sequence[str], batches: Iterable[Sequence[Sequence[Any]]], reach: str
) -> int:
    """Returns how many lines have an error in their last column. The column before it may say `certified`."""
    answered, certified, unread, spoke = 0, 0, 0, time.monotonic()
    text.write_rows(file, [header])
    for batch in batches:
        for *_, verdict, error in batch:
            answered, certified, unread = (
                answered + (not error),
                certified + (verdict == "true"),
                unread + bool(error),
            )
            if error and unread <= SHOWN_ERRORS:
                log.error("error: %s", text.visible(error))
        text.write_rows(file, batch)
        file.flush()
        if time.monotonic() - spoke > QUIET_SECONDS and not file.isatty():
            log.info("predicted %s", f"{answered:,}")
            spoke = time.monotonic()
    summary = (
        f"Certified {reach}: {certified:,}." if reach else "The model records no eps: give --eps to certify."
    )
    log.info("Predicted: %s. %s", f"{answered:,}", summary if "certified" in header else "")
    if unread:
        log.error("Not read: %s. The column error says why.", f"{unread:,}")
    return unread
