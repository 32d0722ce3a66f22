-- Reads. Each is one statement, so it sees one moment under any isolation level and takes no lock.
--
-- A plan is cached for as long as its connection lives, and may have been made while the tables
-- were empty. So in every routine, scans other than by index are switched off, and
-- `offset 0` keeps a lookup from being turned into a join. A series is made in a select list,
-- because in FROM it would be stored first.

create or replace function clock() returns float8
return date_part('epoch', clock_timestamp());

-- Differs after a restart, and from one server to another.
create or replace function server() returns bigint stable
return (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint;

create or replace function is_expired(expires bigint, held_until float8, now float8)
returns boolean immutable
return expires is not null and expires <= (now * 1e6)::bigint and held_until <= now;

-- For each load that finds a document: its header, with the stamp as `key` and the head as `value`,
-- and then its cells, whose `updated` is null. A load's ranges are first its spans, then its keys.
create or replace function load(
    namespaces bytea[], names bytea[], knowns bytea[],
    first_spans integer[], first_keys integer[], last_keys integer[],
    lows bytea[], highs bytea[], limits bigint[], now float8
) returns table (load integer, key bytea, value bytea, updated bigint, expires bigint) stable
begin atomic
    select n, found.*
    from (select generate_series(1, cardinality(names)) as n) loads,
    lateral (
        select d.id, d.stamp, d.head, d.updated, d.expires
        from documents d
        where d.namespace = namespaces[n] and d.name = names[n]
            and d.id is not null and not is_expired(d.expires, d.held_until, now)
        offset 0
    ) d,
    lateral (
        select d.stamp, d.head, d.updated, d.expires
        union all
        select c.key, c.value, null, null
        from (
            select generate_series(
                case when d.stamp = knowns[n] then first_keys[n] else first_spans[n] end,
                last_keys[n]
            ) as r
        ) ranges,
        lateral (
            select c.key, c.value
            from cells c
            where c.document = d.id and c.key >= lows[r] and c.key < highs[r]
            order by c.key
            limit limits[r]
        ) c
    ) found;
end;

-- `load`, after a row that says which server answered.
create or replace function read_documents(
    namespaces bytea[], names bytea[], knowns bytea[],
    first_spans integer[], first_keys integer[], last_keys integer[],
    lows bytea[], highs bytea[], limits bigint[]
) returns table (load integer, key bytea, value bytea, updated bigint, expires bigint)
language plpgsql stable :planner_settings as $$
declare
    now float8 := clock();
begin
    return query select 0, null::bytea, null::bytea, server(), null::bigint
    union all
    select * from load(
        namespaces, names, knowns, first_spans, first_keys, last_keys, lows, highs, limits, now
    );
end $$;

create or replace function list_recent(
    in_namespace bytea, with_tag bytea, before_updated bigint, before_name bytea, most bigint
) returns table (name bytea, stamp bytea, head bytea, updated bigint, expires bigint)
language plpgsql stable :planner_settings set enable_sort = off as $$
declare
    now float8 := clock();
    bound bigint := 1000;
    page documents[];
begin
    if with_tag is null then
        return query
        select d.name, d.stamp, d.head, d.updated, d.expires
        from documents d
        where d.namespace = in_namespace and d.updated <> 0
            and (d.updated, d.name) < (before_updated, before_name)
            and not is_expired(d.expires, d.held_until, now)
        order by d.updated desc, d.name desc
        limit most;
    else
        -- An index in this order would cost every turn a write for each tag. So a rare tag's
        -- documents are sorted, and a common one's are looked for among the latest of all. Raising
        -- the bound for both in step costs a few times the cheaper way.
        while exists (select from tags t where t.tag = with_tag order by t.name offset bound) loop
            page := array(
                select latest.whole
                from (
                    select d as whole
                    from documents d
                    where d.namespace = in_namespace and d.updated <> 0
                        and (d.updated, d.name) < (before_updated, before_name)
                    order by d.updated desc, d.name desc
                    limit bound
                ) latest
                where not is_expired((whole).expires, (whole).held_until, now) and exists (
                    select from tags t where t.tag = with_tag and t.name = (whole).name offset 0
                )
                limit most
            );
            if cardinality(page) = most then
                return query select d.name, d.stamp, d.head, d.updated, d.expires from unnest(page) d;
                return;
            end if;
            bound := bound * 4;
        end loop;
        return query
        select d.name, d.stamp, d.head, d.updated, d.expires
        from tags t,
        lateral (
            select * from documents d where d.namespace = in_namespace and d.name = t.name offset 0
        ) d
        where t.tag = with_tag and d.updated <> 0
            and (d.updated, d.name) < (before_updated, before_name)
            and not is_expired(d.expires, d.held_until, now)
        order by d.updated desc, d.name desc
        limit most;
    end if;
end $$;

create or replace function list_by_name(
    in_namespace bytea, with_tag bytea, after_name bytea, most bigint
) returns table (name bytea, stamp bytea, head bytea, updated bigint, expires bigint)
language plpgsql stable :planner_settings set enable_sort = off as $$
declare
    now float8 := clock();
begin
    if with_tag is null then
        return query
        select d.name, d.stamp, d.head, d.updated, d.expires
        from documents d
        where d.namespace = in_namespace and d.name > after_name
            and d.id is not null and not is_expired(d.expires, d.held_until, now)
        order by d.name
        limit most;
    else
        return query
        select d.name, d.stamp, d.head, d.updated, d.expires
        from tags t,
        lateral (
            select * from documents d where d.namespace = in_namespace and d.name = t.name offset 0
        ) d
        where t.tag = with_tag and t.name > after_name
            and not is_expired(d.expires, d.held_until, now)
        order by t.name
        limit most;
    end if;
end $$;
