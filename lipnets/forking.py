"""JAX's threads do not survive a fork, so a child that used JAX would wait for them for ever."""

import os
import sys

from lipnets.errors import UserError

_lost_threads = False


class ForkedError(UserError):
    pass


def _note_fork() -> None:
    global _lost_threads
    # JAX has no public way to ask this without starting it.
    _lost_threads = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def check() -> None:
    if _lost_threads:
        raise ForkedError(
            "This process was forked after JAX had started, and JAX cannot run in it. Start workers with "
            'multiprocessing.get_context("spawn"), or load the model in each worker and not before the fork.'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
