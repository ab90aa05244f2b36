"""One module per algorithm: it does the arithmetic of tiles and tasks for the template of the same name."""
