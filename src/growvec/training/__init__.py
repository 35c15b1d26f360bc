"""Training and updating a model. Start with `update.run_update`."""
