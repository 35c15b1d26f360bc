"""The CPU training loop. `loop.train_windows` is its entry point."""
