-- A table in a publication can be updated only if it has a key.
alter table turnstate_format add primary key (format);

-- Release 0.1 reads and writes through these, and does not know today's records. Without them, a
-- process of it that is still connected can do neither. `load` is made anew.
drop routine if exists begin_turns, commit_turns, read, recent, scan, load;

-- ANALYZE copies sample values into the catalog, where they would outlive an erasure. Giving the
-- column its own type again drops those samples, and rewrites nothing.
alter table cells alter value type bytea;
alter table cells alter value set storage external, alter value set statistics 0;
