"""Error tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from nnp_uq.cli.display import out

Rows = Mapping[str, Mapping[str, Any]]
Column = tuple[str, str, float, str]  # key, heading, factor, format

ERRORS: Sequence[Column] = (
    ("frames", "frames", 1, "d"),
    ("energy_mae", "energy MAE\nmeV/atom", 1e3, ".2f"),
    ("energy_rmse", "RMSE", 1e3, ".2f"),
    ("force_mae", "force MAE\nmeV/Å", 1e3, ".1f"),
    ("force_rmse", "RMSE", 1e3, ".1f"),
    ("stress_mae", "stress MAE\nmeV/Å³", 1e3, ".2f"),
    ("stress_rmse", "RMSE", 1e3, ".2f"),
)
UNCERTAINTY: Sequence[Column] = (
    ("epistemic_rms", "epistemic\nmeV/Å", 1e3, ".1f"),
    ("spearman", "Spearman", 1, ".3f"),
    ("auroc", "AUROC", 1, ".3f"),
    ("nll", "NLL", 1, ".2f"),
    ("coverage", "90% bound\ncovers", 1, ".1%"),
    ("calibration_error", "calibr.\nerror", 1, ".3f"),
)


def print_table(rows: Rows, columns: Sequence[Column]) -> None:
    shown = [c for c in columns if any(row.get(c[0]) is not None for row in rows.values())]
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    table.add_column(overflow="fold")
    for _, heading, _, _ in shown:
        table.add_column(heading, justify="right", no_wrap=True)
    for name, row in rows.items():
        cells = (
            "" if row.get(key) is None else format(row[key] * factor, style)
            for key, _, factor, style in shown
        )
        table.add_row(Text(name), *cells)
    out.print(table)


def config_type_rows(summary: Mapping[str, Any]) -> Rows:
    types = summary["by_config_type"]
    return {f"  {name}": row for name, row in types.items()} if len(types) > 1 else {}
