"""Assembly text, its instructions and their dependencies."""
