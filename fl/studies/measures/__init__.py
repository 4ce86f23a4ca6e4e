"""The kinds of cell that are not one fit."""
