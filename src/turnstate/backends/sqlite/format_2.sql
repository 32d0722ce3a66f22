-- Format 2 holds records that release 0.1.0 cannot read. Each write of that release names `leases`,
-- so this stops a process that was already connected.

ALTER TABLE leases RENAME TO slots;
