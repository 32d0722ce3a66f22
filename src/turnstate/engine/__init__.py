"""The store's thread, which moves bytes: leases, order of arrival, reads and commits."""
