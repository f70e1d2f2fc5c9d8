"""Train a model. The same command on the same folder resumes the run."""

import hashlib
import logging
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lipnets.cli import flags

log = logging.getLogger(__name__)

MAX_NAME = 120


def main(argv: Sequence[str]) -> int:
    parser = flags.Parser(
        "train", __doc__, "Set any config field with --config.FIELD=VALUE, as in --config.eps=8/255."
    )
    parser.add_argument(
        "--config", required=True, help="a config file, or a shipped config such as quickstart"
    )
    parser.add_argument("--workdir", type=Path, help="the run folder (default: runs/<config and overrides>)")
    several = parser.add_argument_group("several hosts (not needed under SLURM)")
    several.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    several.add_argument("--processes", type=int, metavar="N", help="how many processes take part")
    several.add_argument("--process-id", type=int, metavar="I", help="this process's number, from 0")
    parser.add_argument(
        "--independent", action="store_true", help="under srun, train alone and do not join the other tasks"
    )
    rest, overrides = flags.split_overrides(argv)
    args = parser.parse_args(rest)

    from lipnets import config as configs

    config = configs.load(args.config, overrides)
    plain, changed = configs.flatten(configs.load(args.config)), configs.flatten(config)
    # Another file to split, attack or start from is a new experiment, though a run can follow a moved one.
    named = {*configs.result_fields(config), *configs.PATHS} & set(overrides) - {"data.dir"}
    differences = {field: changed[field] for field in sorted(named) if changed[field] != plain[field]}
    workdir = args.workdir or Path("runs", run_name(Path(args.config).stem, differences))

    from lipnets import kinds
    from lipnets.reports import sentences, writer
    from lipnets.training import hosts

    kind, joining = (
        kinds.named(config.task),
        (args.coordinator, args.processes, args.process_id, args.independent),
    )
    used = [flag for flag, value in zip(hosts.FLAGS, joining, strict=True) if value not in (None, False)]
    kinds.refuse_others(kind, used, differences, training=True)
    if set(hosts.FLAGS) <= set(kind.FLAGS):
        hosts.connect(*joining)
    outcome = kind.train(config, workdir, {field: changed[field] for field in overrides})
    if hosts.is_leader() and outcome.report is None:
        how = (
            "The same command continues it"
            if outcome.signal
            else "Raise train.max_steps, or set it to 0, to continue"
        )
        print(f"Paused at step {outcome.step:,} of {outcome.total_steps:,} and saved in {workdir}. {how}.")
    elif hosts.is_leader() and outcome.report is not None:
        print(f"Finished in {workdir}.\n{writer.run_summary(outcome.report, outcome.notes)}")
        for caution in sentences.cautions(outcome.report):
            log.warning("%s", caution)
        attack = " --attack pgd" if "pgd" in kind.ATTACKS else " --attack all" * bool(kind.ATTACKS)
        print(f"For a full report: lipnets certify {shlex.quote(str(workdir))}{attack}")
    return 128 + outcome.signal if outcome.signal else 0


def run_name(config_name: str, differences: dict[str, Any]) -> str:
    """The config's name and the overrides that change the result, so that a sweep's runs do not collide."""
    name = ",".join([config_name, *(f"{field}={value}" for field, value in differences.items())])
    safe = re.sub(r"[^\w.,=+-]", "_", name)
    if safe == name and len(name) <= MAX_NAME:
        return name
    return f"{safe[:MAX_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
