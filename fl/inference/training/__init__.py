"""Networks trained from a prior draw by Adam or SGD, with their kernels measured along the way."""

PATH = "path/"
"""The prefix of the records and curves that are measured along the way, at the steps `path/step`."""
