"""What the command line and the inspector share."""
