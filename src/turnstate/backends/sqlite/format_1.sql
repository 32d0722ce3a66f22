-- Format 1. Every name, key and value is a blob that SQLite only compares.

CREATE TABLE documents (
    id      INTEGER PRIMARY KEY,
    space   BLOB NOT NULL,
    name    BLOB NOT NULL,
    stamp   BLOB NOT NULL,
    head    BLOB NOT NULL,
    updated INTEGER NOT NULL,
    expires INTEGER
);
CREATE UNIQUE INDEX by_name ON documents (space, name);
CREATE INDEX by_update ON documents (space, updated, name) WHERE updated != 0;
CREATE INDEX by_expiry ON documents (expires) WHERE expires IS NOT NULL;

-- A cell has a short value, or the id of a long one. In this table a value of 1 KB would take a
-- page of its own; `long_values` grows only at its end, which fills pages.
CREATE TABLE cells (
    document INTEGER,
    key      BLOB,
    value    BLOB,
    long_id  INTEGER,
    PRIMARY KEY (document, key)
) WITHOUT ROWID;
CREATE TABLE long_values (id INTEGER PRIMARY KEY, value BLOB);

CREATE TRIGGER cell_replaced AFTER UPDATE ON cells WHEN old.long_id IS NOT NULL BEGIN
    DELETE FROM long_values WHERE id = old.long_id;
END;
CREATE TRIGGER cell_removed AFTER DELETE ON cells WHEN old.long_id IS NOT NULL BEGIN
    DELETE FROM long_values WHERE id = old.long_id;
END;

CREATE TABLE tags (
    space BLOB,
    tag   BLOB,
    name  BLOB,
    PRIMARY KEY (space, tag, name)
) WITHOUT ROWID;
CREATE INDEX by_document ON tags (space, name);

-- Times count in seconds from when the row was written: `wall` and `steady`, on two clocks.
CREATE TABLE leases (
    space          BLOB,
    name           BLOB,
    wall           REAL,
    steady         REAL,
    holder         BLOB,
    held_until     REAL,
    waiter         BLOB,
    waiting_since  REAL,
    reserved_until REAL,
    PRIMARY KEY (space, name)
) WITHOUT ROWID;
