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
GRAPHS_ONLY, IMAGES_ONLY = ("graph.", "ernn.", "table."), ("eps", "data.resize", "data.crop", "data.flip")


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
    named = {*configs.decisive(config), *configs.PATHS} & set(overrides) - {"data.dir"}
    differences = {field: changed[field] for field in sorted(named) if changed[field] != plain[field]}
    workdir = args.workdir or Path("runs", run_name(Path(args.config).stem, differences))
    if config.task == "table":
        from lipnets.estimators import train_command

        train_command.run(config, workdir, differences)
        return 0
    for field in differences:
        if field.startswith(GRAPHS_ONLY if config.task == "images" else IMAGES_ONLY):
            log.warning("warning: %s has no effect on the task %s.", field, config.task)

    from lipnets.reports import baseline, tables
    from lipnets.runs import driver, folder, preflight
    from lipnets.tasks import fine_tuning
    from lipnets.training import hosts

    hosts.connect(args.coordinator, args.processes, args.process_id, args.independent)
    asked = {
        field.removeprefix("model."): changed[field] for field in overrides if field.startswith("model.")
    }
    if not config.train.init:
        preflight.warn_if_long(config)
    elif asked:
        hosts.on_all(lambda: fine_tuning.check_settings(folder.load_init(config.train.init), asked))
    outcome = driver.train(config, workdir)
    if hosts.is_leader() and outcome.report is None:
        how = (
            "The same command continues it"
            if outcome.signal
            else "Raise train.max_steps, or set it to 0, to continue"
        )
        print(f"Paused at step {outcome.step:,} of {outcome.total_steps:,} and saved in {workdir}. {how}.")
    elif hosts.is_leader() and outcome.report is not None:
        print(f"Finished in {workdir}.")
        for name, value in outcome.report.items():
            if name not in ("format_version", "task", *baseline.KEYS) and not isinstance(value, dict | list):
                print(f"  {name.replace('_', ' '):<31}{tables.figure_text(name, value)}")
        for line in [*outcome.report.get("covers", ()), *baseline.sentences(outcome.report)]:
            print(line)
        if names := outcome.report.get("user_layers"):
            print(tables.user_layers_note(names))
        if outcome.report.get("warning"):
            log.warning("warning: %s", outcome.report["warning"])
        if config.task == "images":
            print(
                f"For radii, attacks and a report: lipnets certify {shlex.quote(str(workdir))} --attack pgd"
            )
    return 128 + outcome.signal if outcome.signal else 0


def run_name(config_name: str, differences: dict[str, Any]) -> str:
    """The config's name and the overrides that change the result, so that a sweep's runs do not collide."""
    name = ",".join([config_name, *(f"{field}={value}" for field, value in differences.items())])
    safe = re.sub(r"[^\w.,=+-]", "_", name)
    if safe == name and len(name) <= MAX_NAME:
        return name
    return f"{safe[:MAX_NAME]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
