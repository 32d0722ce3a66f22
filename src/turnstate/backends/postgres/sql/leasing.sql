-- Takes, renews and gives up leases, by the rule in leases.py and the ways of writing.sql.

-- `leases.let_go`. Without `holding`, only a reservation is given up. True if it was held.
create or replace function let_go(
    in_namespace bytea, of_name bytea, token bytea, holding boolean, now float8
) returns boolean language plpgsql as $$
declare
    slot record;
    held boolean;
begin
    select id, lock, wanted, holder, held_until, waiter, reserved_until into slot
    from documents
    where namespace = in_namespace and name = of_name
        and (waiter = token or holding and holder = token);
    if not found then
        return false;
    end if;
    held := holding and slot.holder is not distinct from token;
    if held then
        slot.holder := null;
        slot.held_until := 0;
    end if;
    if slot.waiter = token or slot.reserved_until <= now then
        slot.waiter := null;
        slot.reserved_until := 0;
    end if;
    if slot.id is null and slot.holder is null and slot.waiter is null then
        delete from documents where namespace = in_namespace and name = of_name;
    else
        update documents
        set holder = slot.holder, held_until = slot.held_until,
            waiter = slot.waiter, reserved_until = slot.reserved_until, wanted = false
        where namespace = in_namespace and name = of_name;
    end if;
    if slot.wanted then
        perform pg_notify(':channel', slot.lock::text);
    end if;
    return held;
end $$;

-- `leases.claim`, for a batch whose entries in `taken` were free and carry their tokens already.
-- No name comes twice. Returns the entries that stood in the way.
create or replace function claim(
    calls integer[], locks bigint[], namespaces bytea[], names bytea[], tokens bytea[],
    seconds float8[], waited float8[], insist boolean[], taken boolean[], now float8
) returns integer[] language plpgsql as $$
declare
    slot record;
    busy integer[] := '{}';
    refused integer[] := '{}';
    outranked boolean[];
    expired bigint[];
begin
    for n in 1 .. cardinality(names) loop
        continue when taken[n];
        select id, holder, held_until, waiter, waiting_since, reserved_until, expires into slot
        from documents
        where namespace = namespaces[n] and name = names[n];
        outranked[n] := slot.reserved_until > now and slot.waiter <> tokens[n]
            and slot.waiting_since <= now - waited[n];
        if slot.holder is distinct from tokens[n] and (slot.held_until > now or outranked[n]) then
            busy := busy || n;
            refused := refused || calls[n];
        elsif is_expired(slot.expires, slot.held_until, now) then
            expired[n] := slot.id;
        end if;
    end loop;

    for n in 1 .. cardinality(names) loop
        if calls[n] <> all(refused) then
            continue when taken[n];
            if expired[n] is not null then
                perform drop_document(namespaces[n], names[n], expired[n]);
            end if;
            update documents
            set holder = tokens[n], held_until = now + seconds[n],
                waiter = nullif(waiter, tokens[n]),
                reserved_until = case when waiter <> tokens[n] then reserved_until else 0 end
            where namespace = namespaces[n] and name = names[n];
            if not found then  -- the row went with its document
                insert into documents (lock, namespace, name, holder, held_until)
                values (locks[n], namespaces[n], names[n], tokens[n], now + seconds[n]);
            end if;
            continue;
        end if;

        if taken[n] then
            perform let_go(namespaces[n], names[n], tokens[n], true, now);
        end if;
        if outranked[n] then
            update documents set wanted = true
            where namespace = namespaces[n] and name = names[n] and not wanted;
        elsif insist[n] or n = any(busy) then
            insert into documents as d
                (lock, namespace, name, waiter, waiting_since, reserved_until, wanted)
            values (
                locks[n], namespaces[n], names[n],
                tokens[n], now - waited[n], now + :reservation_seconds, n = any(busy)
            )
            on conflict (namespace, name) do update
            set waiter = excluded.waiter, waiting_since = excluded.waiting_since,
                reserved_until = excluded.reserved_until, wanted = d.wanted or excluded.wanted;
        else
            perform let_go(namespaces[n], names[n], tokens[n], false, now);
        end if;
    end loop;
    return busy;
end $$;

-- `claim`, and then `load` for the calls that were not refused. `busy` is null if all were free.
create or replace procedure begin_batch(
    sorted_locks bigint[], calls integer[], locks bigint[], namespaces bytea[], names bytea[],
    tokens bytea[], seconds float8[], waited float8[], insist boolean[],
    load_calls integer[], load_namespaces bytea[], load_names bytea[], knowns bytea[],
    first_spans integer[], first_keys integer[], last_keys integer[],
    lows bytea[], highs bytea[], limits bigint[],
    out server bigint, out busy integer[],
    out loads integer[], out keys bytea[], out vals bytea[], out updateds bigint[],
    out expiries bigint[]
) language plpgsql as $$
declare
    now float8;
    taken boolean[];
    refused integer[];
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        call :schema.start_read_committed();
    end if;
    now := :schema.enter(sorted_locks, durable => false);

    -- Most names are free, and taking one unseen saves a statement.
    for n in 1 .. cardinality(names) loop
        update documents set holder = tokens[n], held_until = now + seconds[n]
        where namespace = namespaces[n] and name = names[n]
            and holder is null and waiter is null and not is_expired(expires, held_until, now);
        if not found then
            insert into documents (lock, namespace, name, holder, held_until)
            values (locks[n], namespaces[n], names[n], tokens[n], now + seconds[n])
            on conflict do nothing;
        end if;
        taken[n] := found;
    end loop;
    if false = any(taken) then
        busy := claim(calls, locks, namespaces, names, tokens, seconds, waited, insist, taken, now);
        if busy <> '{}' then
            refused := array(select calls[n] from unnest(busy) n);
            for n in 1 .. cardinality(load_names) loop
                if load_calls[n] = any(refused) then
                    load_names[n] := null;
                end if;
            end loop;
        end if;
    end if;

    select array_agg(l.load), array_agg(l.key), array_agg(l.value), array_agg(l.updated),
        array_agg(l.expires)
    into loads, keys, vals, updateds, expiries
    from load(
        load_namespaces, load_names, knowns, first_spans, first_keys, last_keys,
        lows, highs, limits, now
    ) l;
    server := server();
    commit;
end $$;

create or replace procedure renew_leases(
    sorted_locks bigint[], namespaces bytea[], names bytea[], tokens bytea[], seconds float8[]
) language plpgsql as $$
declare
    now float8;
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        call :schema.start_read_committed();
    end if;
    now := :schema.enter(sorted_locks, durable => false);
    for n in 1 .. cardinality(names) loop
        update documents set held_until = now + seconds[n]
        where namespace = namespaces[n] and name = names[n] and holder = tokens[n];
    end loop;
    commit;
end $$;

create or replace procedure release_leases(
    sorted_locks bigint[], namespaces bytea[], names bytea[], tokens bytea[]
) language plpgsql as $$
declare
    now float8;
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        call :schema.start_read_committed();
    end if;
    now := :schema.enter(sorted_locks, durable => false);
    for n in 1 .. cardinality(names) loop
        perform let_go(namespaces[n], names[n], tokens[n], true, now);
    end loop;
    commit;
end $$;
