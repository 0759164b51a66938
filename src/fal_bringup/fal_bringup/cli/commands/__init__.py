"""One module per subcommand of `fal`.

Each module defines `add_arguments(parser)` and `run(args)`, and its docstring is its help text. It imports
libraries inside `run`, so that `fal --help` is instant and a robot needs none of the cloud's dependencies.
"""
