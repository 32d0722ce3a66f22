-- Writes. A procedure serves a batch of calls, as parallel arrays with an entry for each name.
-- It commits before it answers, so that a client that stalls holds no lock.

-- Statements must see what was committed while they waited for their locks. Only a procedure can
-- start again under another isolation level, and it is slow to call, so each caller checks first.
create or replace procedure start_read_committed() language plpgsql as $$
begin
    commit;
    set transaction isolation level read committed;
end $$;

-- Sets the transaction up, takes all its locks at once, and returns the time. `locks` is sorted, so
-- none can deadlock. The server's lock table is small: for very many, the whole store is locked.
create or replace function enter(locks bigint[], durable boolean) returns float8
language plpgsql as $$
declare
    ignored text;  -- an assignment is quicker than PERFORM, which starts the executor
    lock bigint;
begin
    -- A procedure with SET clauses could not commit. A direct connection has these already.
    if current_setting('turnstate.schema', true) is distinct from ':schema' then
        ignored := :local_settings;
    end if;
    -- A crash can forget only the end of the log: the lease changes since the last durable commit.
    -- No commit depends on those, so whichever token a row is left with is safe.
    if not durable then
        ignored := set_config('synchronous_commit', 'off', true);
    elsif current_setting('synchronous_commit') = 'off' then
        ignored := set_config('synchronous_commit', 'on', true);
    end if;

    if cardinality(locks) > :most_locks then
        ignored := pg_advisory_xact_lock(:lock_class, 'documents'::regclass::integer);
    else
        ignored := pg_advisory_xact_lock_shared(:lock_class, 'documents'::regclass::integer);
        foreach lock in array locks loop
            ignored := pg_advisory_xact_lock(lock);
        end loop;
    end if;
    return clock();
end $$;

-- Logical replication copies no sequence. With the second in it, an id is new on a subscriber too.
create or replace function new_id(now float8) returns bigint
return (now::bigint << 30) + nextval('document_ids') % (1 << 30);

-- Deletes a document. Its row stays if a lease or a reservation is on it.
create or replace function drop_document(in_namespace bytea, of_name bytea, of_id bigint)
returns void language plpgsql as $$
begin
    delete from cells where document = of_id;
    delete from tags where document = of_id;
    delete from documents
    where namespace = in_namespace and name = of_name and holder is null and waiter is null;
    update documents set id = null, stamp = '', head = '', updated = 0, expires = null
    where namespace = in_namespace and name = of_name;
end $$;

-- An entry's token is null outside the lease, and its `expect` is null if it is not written.
-- No name comes twice. `lost` and `stale` list the calls that changed nothing, or are null.
create or replace procedure commit_batch(
    sorted_locks bigint[], calls integer[], locks bigint[], namespaces bytea[], names bytea[],
    tokens bytea[], releasing boolean[],
    expects bytea[], stamps bytea[], heads bytea[], updateds bigint[], expiries bigint[],
    put_entries integer[], put_keys bytea[], put_values bytea[],
    remove_entries integer[], remove_keys bytea[],
    tag_entries integer[], tag_digests bytea[], tag_present boolean[],
    out lost integer[], out stale integer[]
) language plpgsql as $$
declare
    now float8;
    slot record;
    ids bigint[];  -- of the documents whose cells and tags are to be written
    written bigint;
    holding boolean;
    left_out integer[];
begin
    -- Few calls fail, so each header is checked as it is written. If one does fail, the batch is
    -- rolled back and starts again without that call.
    loop
        if current_setting('transaction_isolation') <> 'read committed' then
            call :schema.start_read_committed();
        end if;
        now := :schema.enter(sorted_locks, durable => true);

        for n in 1 .. cardinality(names) loop
            continue when calls[n] = any(left_out);
            if expects[n] is null and releasing[n] then
                if not let_go(namespaces[n], names[n], tokens[n], true, now) then
                    lost := lost || calls[n];
                end if;
                continue;
            end if;

            -- With nobody waiting, this also releases.
            update documents
            set id = coalesce(id, new_id(now)), stamp = stamps[n], head = heads[n],
                updated = updateds[n], expires = expiries[n],
                holder = case when wanted or waiter is not null or not releasing[n] then holder end,
                held_until = case
                    when wanted or waiter is not null or not releasing[n] then held_until else 0
                end
            where namespace = namespaces[n] and name = names[n] and stamps[n] <> ''
                and stamp = expects[n] and (holder = tokens[n] or tokens[n] is null)
            returning id, holder is not null into written, holding;

            if not found then
                select id, holder, stamp into slot
                from documents
                where namespace = namespaces[n] and name = names[n];
                if tokens[n] is not null and slot.holder is distinct from tokens[n] then
                    lost := lost || calls[n];
                    continue;
                elsif expects[n] <> coalesce(slot.stamp, '') then
                    stale := stale || calls[n];
                    continue;
                elsif stamps[n] <> '' then
                    insert into documents (id, lock, namespace, name, stamp, head, updated, expires)
                    values (
                        new_id(now), locks[n], namespaces[n], names[n],
                        stamps[n], heads[n], updateds[n], expiries[n]
                    )
                    returning id into written;
                elsif stamps[n] = '' and slot.id is not null then
                    perform drop_document(namespaces[n], names[n], slot.id);
                end if;
                holding := true;
            end if;
            ids[n] := written;
            if holding and releasing[n] then
                perform let_go(namespaces[n], names[n], tokens[n], true, now);
            end if;
        end loop;

        exit when lost || stale is not distinct from left_out;
        rollback;
        left_out := lost || stale;
        ids := null;
    end loop;

    if remove_keys is not null then
        for n in 1 .. cardinality(remove_keys) loop
            delete from cells where document = ids[remove_entries[n]] and key = remove_keys[n];
        end loop;
    end if;
    insert into cells (document, key, value)
    select ids[entry], key, value
    from (select unnest(put_entries), unnest(put_keys), unnest(put_values)) puts (entry, key, value)
    where ids[entry] is not null
    on conflict (document, key) do update set value = excluded.value;

    if tag_digests is not null then
        for n in 1 .. cardinality(tag_digests) loop
            continue when ids[tag_entries[n]] is null;
            if tag_present[n] then
                insert into tags (document, tag, name)
                values (ids[tag_entries[n]], tag_digests[n], names[tag_entries[n]])
                on conflict do nothing;
            else
                delete from tags where tag = tag_digests[n] and name = names[tag_entries[n]];
            end if;
        end loop;
    end if;
    commit;
end $$;

-- Waits until the synchronous standbys have all that this server shows. After a restart or a
-- cancelled wait, it shows commits that they lack. Only a transaction that wrote waits for them.
create or replace procedure confirm(out server bigint) language plpgsql as $$
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        call :schema.start_read_committed();
    end if;
    perform :schema.enter('{}', durable => true);
    if current_setting('synchronous_standby_names') <> '' then
        insert into cells values (0, int4send(pg_backend_pid()), '');
        delete from cells where document = 0 and key = int4send(pg_backend_pid());
    end if;
    server := server();
    commit;
end $$;

-- Deletes up to `most` rows: expired documents, which `swept` counts, and long-dead leases.
create or replace procedure sweep(most integer, out swept integer, out seen integer)
language plpgsql as $$
declare
    now float8;
    sorted_locks bigint[];
    namespaces bytea[];
    names bytea[];
    gone bigint;
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        call :schema.start_read_committed();
    end if;
    now := :schema.enter('{}', durable => true);
    select coalesce(array_agg(lock order by lock), '{}'), array_agg(namespace), array_agg(name), count(*)
    into sorted_locks, namespaces, names, seen
    from (
        select lock, namespace, name from documents where is_expired(expires, held_until, now)
        union all
        select lock, namespace, name from documents
        where id is null and greatest(held_until, reserved_until) < now - :dead_lease_seconds
        limit most
    ) candidates;

    perform enter(sorted_locks, durable => true);
    swept := 0;
    for n in 1 .. seen loop
        -- Checked again under the lock. IS TRUE keeps the planner on the primary key.
        delete from documents
        where namespace = namespaces[n] and name = names[n] and (
            is_expired(expires, held_until, now)
            or id is null and greatest(held_until, reserved_until) < now - :dead_lease_seconds
        ) is true
        returning id into gone;
        if gone is not null then
            perform drop_document(namespaces[n], names[n], gone);
            swept := swept + 1;
        end if;
    end loop;
    commit;
end $$;
