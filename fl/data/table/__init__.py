"""Users' tables: a file becomes a grid of cells, the grid a table of columns, and the columns numbers."""
