"""Your own table: a CSV, TSV or Parquet file, with a tolerance for each column.

    python train.py --config configs/table.py --config.data.dir=FILE --config.table.target=COLUMN

Give the tolerances as in --config.table.eps=weight=50,age=1. A thousand rows take seconds.
"""

from ml_collections import ConfigDict

import lipnets.config


def get_config() -> ConfigDict:
    config = lipnets.config.defaults()
    config.task = "table"
    config.eps = 0.0  # of the numeric columns that table.eps does not name
    config.data.name = "auto"
    return config
