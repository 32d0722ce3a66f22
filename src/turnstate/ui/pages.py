"""The inspector's routes. They block, so Starlette runs each on a worker thread."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from turnstate import CorruptRecord, EncryptionKeyError, Store, TurnstateError, VersionUnavailable
from turnstate.display.frameworks import Framework, framework_of
from turnstate.display.lookups import location_of, namespace_of
from turnstate.display.matching import title_of
from turnstate.display.pending import status
from turnstate.display.values import change_as_json, count, readable
from turnstate.sync import SyncSnapshot, SyncStore, SyncVersion
from turnstate.ui import chat, finding, paging, plot, state, text, waiting
from turnstate.ui.opening import afresh

Page = Callable[[SyncStore, Request], Response]

_FAILURES: dict[type[Exception], tuple[int, str]] = {
    CorruptRecord: (500, "A record is damaged"),
    EncryptionKeyError: (500, "The key is wrong or missing"),
    VersionUnavailable: (404, "That version is not there"),
}


class Pages:
    def __init__(self, store: Store, root: str) -> None:
        self._store, self._root = store, root
        self._templates = Environment(
            loader=PackageLoader("turnstate.ui"),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_showable,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        filters = text.label, readable, text.cut, count, text.clock, text.around
        self._templates.filters.update({each.__name__: each for each in filters})
        self._templates.globals.update(
            link=self._link,
            location=location_of(store),
            namespace=namespace_of(store),
            finding=finding,
            plot=plot,
            page_link=self._page_link,
            status_of=partial(status, clock=text.clock),
        )

    def app(self) -> Starlette:
        pages: dict[str, Page] = {
            "/": self._home,
            "/find": self._find,
            "/user": self._user,
            "/pending": self._pending,
            "/conversation": self._conversation,
            "/jump": self._jump,
            "/message": _message,
            "/changes": _changes,
            "/state": _state,
        }
        routes = [
            *(Route(path, partial(self._answer, page), name=path) for path, page in pages.items()),
            Mount("/static", StaticFiles(packages=[("turnstate.ui", "static")])),
        ]
        return Starlette(
            routes=[Mount(self._root, routes=routes)],
            exception_handlers={HTTPException: self._failure, TurnstateError: self._failure},
        )

    def _answer(self, page: Page, request: Request) -> Response:
        with afresh(self._store) as store:
            return page(store, request)

    def _link(self, page: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return f"{self._root}/{page}{'?' if given else ''}{given}"

    def _page_link(self, id: str, cursor: paging.Cursor, phrase: str | None = None) -> str:
        address = self._link("conversation", id=id, at=cursor.at, upto=cursor.upto, phrase=phrase)
        return f"{address}#{cursor.anchor}" if cursor.anchor else address

    def _page(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(self._templates.get_template(template).render(values), status)

    def _failure(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, title, problem = error.status_code, "Nothing to show", error.detail
        else:
            status, title = _FAILURES.get(type(error), (503, "The store could not be read"))
            problem = str(error)
        return self._page("failure.html", status, title=title, problem=problem)

    def _home(self, store: SyncStore, request: Request) -> Response:
        skip = _number(request, "skip") or 0
        listing = finding.latest(store, None, skip)
        work = None if listing or skip else waiting.page(store, None, False, 0).rows
        return self._page("home.html", listing=listing, skip=skip, has_work=bool(work))

    def _user(self, store: SyncStore, request: Request) -> Response:
        user, skip = _id(request, "user"), _number(request, "skip") or 0
        listing, own = finding.latest(store, user, skip), state.of_user(store, user)
        return self._page("user.html", user=user, listing=listing, own=own, skip=skip)

    def _find(self, store: SyncStore, request: Request) -> Response:
        typed, skip = request.query_params.get("q", ""), _number(request, "skip") or 0
        if not typed:
            return self._home(store, request)
        if skip and typed.strip():
            found = finding.Results(typed, hits=finding.hits(store, typed, skip))
        else:
            found = finding.search(store, typed, in_full="all" in request.query_params)
        return self._page("find.html", query=found.query, found=found, skip=skip)

    def _pending(self, store: SyncStore, request: Request, *, is_all: bool = False) -> Response:
        """`is_all` if the conversation has nothing else."""
        id = _id(request, "id") if "id" in request.query_params else None
        parked, skip = "parked" in request.query_params, _number(request, "skip") or 0
        work = waiting.page(store, id, parked, skip)
        shown = {"id": id, "parked": parked, "skip": skip, "size": waiting.PAGE, "is_all": is_all}
        return self._page("pending.html", 200, work=work, **shown)

    def _conversation(self, store: SyncStore, request: Request) -> Response:
        work = waiting.in_conversation(store, id := _id(request, "id"))
        if work.rows and not store.read(id).version:
            return self._pending(store, request, is_all=True)
        newest, at = _locate(store, request)
        try:
            snapshot, is_kept = store.read(id, at=at), True
        except VersionUnavailable:
            snapshot, is_kept = newest, False
        framework = _framework(snapshot)
        steps = chat.steps(store, snapshot, at, _number(request, "upto"), framework)
        if not steps:
            raise HTTPException(404, "This conversation has just been deleted.")
        first, last = steps[0], steps[-1]
        later, columns, problem = None, [], None
        try:  # these read records that the turns on this page do not need
            later = paging.later(store, newest, framework, last.version, last.stop)
            columns = plot.columns(store, id, at, newest.version)
        except TurnstateError as error:
            problem = str(error)
        user, meta = last.version.user, newest.meta.to_dict()
        title = meta.pop("title") if title_of(meta) else title_of(framework.state)
        return self._page(
            "conversation.html",
            id=id,
            title=title,
            meta=state.Scope("conversation", None, meta),
            at=at,
            newest=newest.version,
            length=len(snapshot.history) if is_kept else None,
            last_position=len(newest.history) - 1,
            steps=steps,
            earlier=paging.earlier(first.versions[0], first.start),
            later=later,
            work=work,
            user=user,
            scopes=state.of_conversation(store, snapshot, user, framework) if is_kept else None,
            columns=columns,
            problem=problem,
        )

    def _jump(self, store: SyncStore, request: Request) -> Response:
        """To a message by its position, or to the last one if that lies past the end."""
        newest, at = _locate(store, request)
        position = min(_number(request, "message") or 0, len(newest.history) - 1)
        cursor = paging.Cursor(at)
        if position >= 0:
            cursor = paging.showing(store, newest, _framework(newest), position)
        phrase = request.query_params.get("phrase")
        return RedirectResponse(self._page_link(_id(request, "id"), cursor, phrase), 303)


def _message(store: SyncStore, request: Request) -> Response:
    index = _number(request, "index") or 0
    for message in _version(store, request).between(index, index + 1):
        return _whole(message)
    raise HTTPException(404, "This version has no such message.")


def _changes(store: SyncStore, request: Request) -> Response:
    version = _version(store, request)
    changes = list(map(change_as_json, version.changes))
    return _whole({"changes": changes, "result": version.result})


def _state(store: SyncStore, request: Request) -> Response:
    notes = []
    if "id" in request.query_params:
        version = _version(store, request)
        snapshot = store.read(_id(request, "id"), at=version.version)
        scopes = state.of_conversation(store, snapshot, version.user, _framework(snapshot))
    else:
        scopes, found, problem = state.of_user(store, _id(request, "user"))
        notes = [{"per": "user", "notes": list(map(asdict, found))}] * bool(found)
        scopes += [state.Scope("user", None, {}, problem)] * bool(problem)
    shown = [{k: v for k, v in each._asdict().items() if v is not None} for each in scopes]
    return _whole(shown + notes)


def _framework(snapshot: SyncSnapshot[Any]) -> Framework:
    with suppress(CorruptRecord):  # which is reported where the state is shown
        return framework_of(snapshot)
    return Framework()


def _locate(store: SyncStore, request: Request) -> tuple[SyncSnapshot[Any], int]:
    """The conversation as it is now, and the version that was asked for."""
    newest, at = store.read(_id(request, "id")), _number(request, "at")
    if not newest.version:
        raise HTTPException(404, "There is no such conversation in this namespace.")
    if at is not None and not 1 <= at <= newest.version:
        raise HTTPException(404, f"This conversation has versions 1 to {newest.version:,}.")
    return newest, at or newest.version


def _version(store: SyncStore, request: Request) -> SyncVersion:
    _, at = _locate(store, request)
    for version in store.log(_id(request, "id"), before=at + 1):
        return version
    raise HTTPException(404, "This conversation has just been deleted.")


def _id(request: Request, name: str) -> str:
    given = request.query_params.get(name, "")
    with suppress(ValueError):
        given = given or bytes.fromhex(request.query_params.get("hex", "")).decode()
    if not finding.is_id(given):
        raise HTTPException(400, f"The address has no valid {name}.")
    return given


def _number(request: Request, name: str) -> int | None:
    given = request.query_params.get(name)
    if given is not None and not (given.isdecimal() and len(given) <= 15):
        raise HTTPException(400, f"In the address, {name} must be a whole number.")
    return None if given is None else int(given)


def _whole(value: Any) -> Response:
    return PlainTextResponse(readable(value, indent=2).encode(errors="backslashreplace"))


def _showable(value: object) -> object:
    return (
        text.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value
    )
