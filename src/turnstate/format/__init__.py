"""How things are stored. Nothing here does I/O."""
