"""From the cells' metrics to verdicts, rankings and the numbers of figures."""
