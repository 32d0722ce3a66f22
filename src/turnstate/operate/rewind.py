"""`store.rewind`: one more commit, which makes a conversation what it was at an earlier version."""

from turnstate.engine.sending import lease_lost
from turnstate.format import layout, versions
from turnstate.format.draft import Draft
from turnstate.format.meta import is_same_version
from turnstate.format.records import new_stamp
from turnstate.format.view import View
from turnstate.turn.documents import Documents


async def rewind(documents: Documents, name: bytes, to: int) -> int:
    async with documents.holding([name], [versions.load_at(name, to)]) as held:
        [document] = held.documents
        if document is None:
            raise versions.absent(name)
        view = View.of(document, documents.envelope(name))
        scopes = versions.undone_since(view, document, to)
        if further := [prefix for prefix in scopes if not view.has(prefix)]:
            found = await documents.read(name, list(map(layout.scope_span, further)))
            if found is None or not is_same_version(found.stamp, view.stamp):
                raise lease_lost(name)
            view.learn(found, further)
        draft = Draft(view, new_stamp())
        changed = versions.rewind(draft, document, scopes, to)
        now, expires = held.database.times(view.updated, like=document)
        draft.record_commit(time=now, expires=expires, changed=changed, rewound_to=to)
        await held.write(draft.write())
        return view.head.version + 1
