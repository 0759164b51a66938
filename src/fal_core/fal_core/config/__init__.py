"""The schema of the config files, and reading and writing them."""
