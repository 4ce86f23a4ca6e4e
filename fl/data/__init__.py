"""Where rows come from: teachers and tables."""
