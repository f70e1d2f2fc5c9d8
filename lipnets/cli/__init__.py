"""Flags in, messages and exit codes out."""

import errno
import gc
import importlib.metadata
import logging
import os
import sys
from collections.abc import Sequence

from lipnets.cli import (
    certify,
    compress,
    configs,
    export,
    import_torch,
    info,
    paper,
    predict,
    summarize,
    train,
)
from lipnets.errors import UserError
from lipnets.io.files import cache_folder

# Each imports JAX only once its flags are parsed, so that help is instant.
COMMANDS = {
    "train": (train.main, "train a model, or resume its run"),
    "certify": (certify.main, "certify and attack a trained model"),
    "predict": (predict.main, "classify images, arrays or a table, with proved radii, as CSV"),
    "compress": (compress.main, "make a trained model sparse: smaller and faster"),
    "export": (export.main, "write a run's model as one portable file, or as ONNX"),
    "import": (import_torch.main, "convert one of the SortNet authors' PyTorch checkpoints"),
    "summarize": (summarize.main, "compare runs, grouped by config"),
    "paper": (paper.main, "reproduce the tables of the SortNet paper"),
    "configs": (configs.main, "list the shipped configs, with their results and costs"),
    "info": (info.main, "show versions, devices and the kernels in use"),
}
COLLECT_AFTER = 50_000  # new objects; Python's 700 spends seconds on the many that importing and tracing make
USER_ERROR, INTERRUPTED, CLOSED_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: lipnets COMMAND [--help] ...\n")
        print("\n".join(f"  {name:<11}{purpose}" for name, (_, purpose) in COMMANDS.items()))
        return 0
    if command == "--version":
        print(f"lipnets {importlib.metadata.version('lipnets')}")
        return 0
    log, handler = logging.getLogger("lipnets"), logging.StreamHandler()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    # absl gives the root logger a handler of its own, which would repeat each line.
    log.propagate = False
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command {command!r}. The commands are {', '.join(COMMANDS)}.")
        if "jax" not in sys.modules:  # so the process is the command's own
            _keep_compiled_programs()
            gc.set_threshold(COLLECT_AFTER)
        code = COMMANDS[command][0](rest)
        sys.stdout.flush()  # here, where a closed pipe is handled
        return code
    except UserError as error:
        log.error("error: %s", error)
        return USER_ERROR
    except BrokenPipeError:  # as in `lipnets configs | head`; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    except OSError as error:
        mend = (
            " Free some space and run the same command again."
            if error.errno in (errno.ENOSPC, errno.EDQUOT)
            else ""
        )
        place = f": {error.filename}" if error.filename else ""
        log.error("error: %s%s.%s", error.strerror or error, place, mend)
        return USER_ERROR
    except (MemoryError, RuntimeError) as error:
        # XLA's own class would cost an import of JAX, and says which failure it is only in its text.
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        cause = str(error).partition("\n")[0][:200] or "no size is known"
        log.error("error: Out of memory (%s). Use a smaller batch, model or data set.", cause)
        return USER_ERROR
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return INTERRUPTED
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


def _keep_compiled_programs() -> None:
    """Turns on JAX's own cache for a command's process, which reads these as it is imported."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache_folder() / "compiled")
        # JAX reads the date of every entry before it adds one, so a larger cache would slow it.
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**26))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
