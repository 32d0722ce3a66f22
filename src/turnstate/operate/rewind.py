"""`store.rewind`: one more commit, which makes a conversation what it was at an earlier version."""

from turnstate.backends.contract import Load
from turnstate.engine import versions
from turnstate.engine.commit import expiry, lease_lost
from turnstate.format import layout, records
from turnstate.format.draft import Draft, new_stamp
from turnstate.format.layout import Changed
from turnstate.format.ranges import read_ranges, write_ranges
from turnstate.format.view import View
from turnstate.operate.cover import Cover
from turnstate.operate.namespace import Place


async def rewind(place: Place, name: bytes, to: int) -> int:
    spans = [layout.EAGER_SPAN, layout.kind_span(layout.UNDO)]
    load = Load(name, spans, [layout.commit_key(max(0, min(to, 2**63)))])
    async with place.holding([name], [load]) as (held, [document]):
        if document is None:
            raise versions.absent(name)
        envelope = place.envelope(name)
        view = View.of(document, envelope)
        versions.check_kept(view, to)

        scopes: dict[bytes, dict[str, bytes | None]] = {layout.GAPS: {}}
        for version in range(view.head.version, to, -1):
            for key, raw in records.read_undo(envelope, document.cells, version).items():
                prefix, key_name = layout.split_state_key(key)
                scopes.setdefault(prefix, {})[key_name] = raw
        if further := [prefix for prefix in scopes if prefix not in layout.EAGER]:
            found = await place.read(name, list(map(layout.scope_span, further)))
            if found is None or found.stamp != view.stamp:
                raise lease_lost(name)
            view.learn(found, further)

        end = records.read_commit(envelope, document.cells, to).end if to else 0
        then = {**view.cells(layout.GAPS), **scopes[layout.GAPS]}.get(layout.REMOVED)
        if end < view.head.end:
            since = end, view.head.end
            scopes[layout.GAPS][layout.REMOVED] = write_ranges([*read_ranges(then), since])

        draft = Draft(view, new_stamp())
        changed: Changed = []
        for prefix, changes in scopes.items():
            keys = draft.change(prefix, changes)
            # Not member scopes: this commit is nobody's, so no erasure would find their key names.
            if keys and prefix[:1] in (layout.STATE, layout.SCOPE):
                changed.append(("conversation", layout.scope_name(prefix), keys))
        gone = [gap for raw in view.cells(layout.GAPS).values() for gap in read_ranges(raw)]
        hidden = Cover(gone + read_ranges(scopes[layout.GAPS].get(layout.REMOVED)))
        draft.record_rewind(to, hidden.below(view.head.end) - Cover(gone).below(view.head.end))
        draft.record_commit(
            time=held.database.now(view.updated),
            expires=expiry(held.database, like=document),
            changed=changed,
        )
        await held.write(draft.write())
        return view.head.version + 1
