"""A stored run of graphs keeps the rules by which it first read and split its data."""

import os

from lipnets import config as configs
from lipnets.files import user_path
from lipnets.runs import folder

FIELD = "graph.earlier_rules"


def stored(workdir: str | os.PathLike[str] | None) -> dict[str, bool]:
    """The override with which the run in `workdir` resumes, if there is one."""
    if workdir is None or not ((path := user_path(workdir, "workdir")) / folder.CONFIG).is_file():
        return {}
    return {FIELD: configs.completed(folder.read_config(path)["config"])[FIELD]}
