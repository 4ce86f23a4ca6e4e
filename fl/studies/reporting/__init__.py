"""A sweep's own run, and the report on several."""
