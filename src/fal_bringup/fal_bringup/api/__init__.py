"""Public functions behind the subcommands that combine several packages. None of them prints."""
