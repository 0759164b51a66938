"""One package for each model family."""
