"""The `growvec` command. Each subcommand imports its dependencies lazily, for fast start-up."""
