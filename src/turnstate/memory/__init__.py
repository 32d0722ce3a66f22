"""Notes, and search over what a user said. Only the modules that rank load numpy."""
