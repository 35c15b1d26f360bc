"""The saved parts of a model. `ModelState` holds them, and none of them imports it."""
