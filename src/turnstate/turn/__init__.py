"""A turn on its caller's side: the transaction, its runs and branches, and snapshots."""
