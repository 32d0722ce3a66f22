"""The SDK's `Storage`, on a store."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar, cast

from microsoft_agents.hosting.core import storage as sdk

from turnstate import Store
from turnstate.integrations import keyed
from turnstate.integrations.joining import require_store
from turnstate.integrations.keyed import ABSENT, Owner
from turnstate.integrations.m365 import references
from turnstate.integrations.m365.delivery import in_its_turn
from turnstate.integrations.m365.objects import Objects
from turnstate.integrations.m365.owners import named_user, possible_owners

ItemT = TypeVar("ItemT", bound=sdk.StoreItem)


class Storage(sdk.Storage):
    """Use it in place of `MemoryStorage`.

    `classes` are those of yours whose instances are left in state, such as in a dialog's values.
    """

    def __init__(self, store: Store, *, classes: Iterable[type] = ()) -> None:
        self._store, self._objects = require_store(store), Objects(classes)

    async def read(
        self, keys: Collection[str], *, target_cls: type[ItemT], **kwargs: Any
    ) -> dict[str, ItemT]:
        _check(keys)
        items = {}
        async with in_its_turn(writing=False):
            for key in keys:
                if (stored := await self._load(key)) is not ABSENT:
                    item = target_cls.from_json_to_store_item(self._objects.load(stored))
                    items[key] = cast(ItemT, item)
        return items

    async def write(self, changes: Mapping[str, sdk.StoreItem]) -> None:
        _check(changes)
        dump = self._objects.dump
        await self._save({key: dump(item.store_item_to_json()) for key, item in changes.items()})

    async def delete(self, keys: Collection[str]) -> None:
        _check(keys)
        await self._save(dict.fromkeys(keys, ABSENT))

    async def _load(self, key: str) -> Any:
        if references.is_reference(key):
            return await references.load(self._store, key)
        return (await self._find(key, possible_owners(self._store, key)))[1]

    async def _find(self, key: str, owners: list[Owner]) -> tuple[Owner | None, Any]:
        for owner in owners:
            if (stored := await keyed.load(self._store, owner, key)) is not ABSENT:
                return owner, stored
        return None, ABSENT

    async def _save(self, values: Mapping[str, Any]) -> None:
        async with in_its_turn(writing=True):
            for key, value in values.items():
                if references.is_reference(key):
                    await references.save(self._store, key, value)
                else:
                    owner = await self._owner(key, value)
                    await keyed.save(self._store, owner, key, value, is_state=True)

    async def _owner(self, key: str, value: Any) -> Owner:
        owners = possible_owners(self._store, key)
        if len(owners) > 1 and (keeper := (await self._find(key, owners))[0]):
            return keeper
        named = Owner(user=named_user(value))
        return named if named in owners else owners[0]


def _check(keys: Collection[str]) -> None:
    if isinstance(keys, str):
        raise TypeError("Pass a list of keys, not a single one.")
    if not keys or not all(isinstance(key, str) and key for key in keys):
        raise ValueError("Storage needs at least one key, and each must be a non-empty string.")
