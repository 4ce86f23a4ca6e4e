"""Users' tables: a file becomes a grid of cells, the grid a table of columns, and the columns numbers."""

from fl.data.table.load import load_table

__all__ = ["load_table"]
