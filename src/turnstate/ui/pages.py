"""The inspector's routes. They block, so Starlette runs each on a worker thread."""

from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from turnstate import CorruptRecord, EncryptionKeyError, TurnstateError, VersionUnavailable
from turnstate.display.lookups import location_of, namespace_of
from turnstate.display.values import change_as_json, count, readable
from turnstate.sync import SyncSnapshot, SyncStore, SyncVersion
from turnstate.ui import chat, finding, plot, state, text

_FAILURES: dict[type[Exception], tuple[int, str]] = {
    CorruptRecord: (500, "A record is damaged"),
    EncryptionKeyError: (500, "The key is wrong or missing"),
    VersionUnavailable: (404, "That version is not there"),
}


class Pages:
    def __init__(self, store: SyncStore, root: str) -> None:
        self._store, self._root = store, root
        self._templates = Environment(
            loader=PackageLoader("turnstate.ui"),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_showable,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        filters = text.label, readable, text.cut, count, text.clock
        self._templates.filters.update({each.__name__: each for each in filters})
        self._templates.globals.update(
            link=self._link,
            location=location_of(store.asynchronous),
            namespace=namespace_of(store.asynchronous),
            finding=finding,
            plot=plot,
        )

    def app(self) -> Starlette:
        routes = [
            Route("/", self._home),
            Route("/find", self._find),
            Route("/user", self._user),
            Route("/conversation", self._conversation),
            Route("/message", self._message),
            Route("/changes", self._changes),
            Route("/state", self._state),
            Mount("/static", StaticFiles(packages=[("turnstate.ui", "static")])),
        ]
        return Starlette(
            routes=[Mount(self._root, routes=routes)],
            exception_handlers={HTTPException: self._failure, TurnstateError: self._failure},
        )

    def _link(self, page: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return f"{self._root}/{page}{'?' if given else ''}{given}"

    def _page(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(self._templates.get_template(template).render(values), status)

    def _failure(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, title, problem = error.status_code, "Nothing to show", error.detail
        else:
            status, title = _FAILURES.get(type(error), (503, "The store could not be read"))
            problem = str(error)
        return self._page("failure.html", status, title=title, problem=problem)

    def _home(self, request: Request) -> Response:
        skip = _number(request, "skip") or 0
        return self._page("home.html", listing=finding.latest(self._store, None, skip), skip=skip)

    def _user(self, request: Request) -> Response:
        user, skip = _id(request, "user"), _number(request, "skip") or 0
        listing, scope = finding.latest(self._store, user, skip), state.of_user(self._store, user)
        found = {"listing": listing, "scope": scope, "notes": state.notes(self._store, user)}
        return self._page("user.html", 200, user=user, skip=skip, **found)

    def _find(self, request: Request) -> Response:
        store, typed = self._store, request.query_params.get("q", "")
        if not typed:
            return self._home(request)
        for query in dict.fromkeys([typed, typed.strip() or typed]):  # pasted with a space
            exact, theirs, is_user = finding.Listing(), finding.Listing(), False
            if finding.is_id(query):
                exact, theirs = finding.exactly(store, query), finding.latest(store, query)
                is_user = bool(theirs.rows or theirs.problem or state.of_user(store, query).values)
                is_user = is_user or bool(state.notes(store, query).values)
            if exact.rows or is_user:
                break
        alike = finding.containing(store, query)
        found = {"exact": exact, "theirs": theirs if is_user else None, "alike": alike}
        return self._page("find.html", 200, query=query, **found)

    def _conversation(self, request: Request) -> Response:
        store, id = self._store, _id(request, "id")
        newest, at = self._locate(request)
        try:
            snapshot, is_kept = store.read(id, at=at), True
        except VersionUnavailable:
            snapshot, is_kept = newest, False
        steps = chat.steps(store, snapshot, at, _number(request, "upto"))
        if not steps:
            raise HTTPException(404, "This conversation has just been deleted.")
        user = steps[-1].version.user
        later, columns, problem = None, [], None
        try:  # these read records that the turns on this page do not need
            later = chat.later(store, id, steps[-1], newest.version)
            columns = plot.columns(store, id, at, newest.version)
        except TurnstateError as error:
            problem = str(error)
        return self._page(
            "conversation.html",
            id=id,
            at=at,
            newest=newest.version,
            length=len(snapshot.history) if is_kept else None,
            steps=steps,
            earlier=chat.earlier(steps[0]),
            later=later,
            user=user,
            scopes=state.of_conversation(store, snapshot, user) if is_kept else None,
            columns=columns,
            problem=problem,
        )

    def _message(self, request: Request) -> Response:
        index = _number(request, "index") or 0
        for message in self._version(request).between(index, index + 1):
            return _whole(message)
        raise HTTPException(404, "This version has no such message.")

    def _changes(self, request: Request) -> Response:
        version = self._version(request)
        changes = list(map(change_as_json, version.changes))
        return _whole({"changes": changes, "result": version.result})

    def _state(self, request: Request) -> Response:
        if "id" in request.query_params:
            version = self._version(request)
            snapshot = self._store.read(_id(request, "id"), at=version.version)
            scopes = state.of_conversation(self._store, snapshot, version.user)
        else:
            scopes = [state.of_user(self._store, _id(request, "user"))]
        return _whole(
            [{k: v for k, v in each._asdict().items() if v is not None} for each in scopes]
        )

    def _locate(self, request: Request) -> tuple[SyncSnapshot[Any], int]:
        """The conversation as it is now, and the version that was asked for."""
        newest, at = self._store.read(_id(request, "id")), _number(request, "at")
        if not newest.version:
            raise HTTPException(404, "There is no such conversation in this namespace.")
        if at is not None and not 1 <= at <= newest.version:
            raise HTTPException(404, f"This conversation has versions 1 to {newest.version:,}.")
        return newest, at or newest.version

    def _version(self, request: Request) -> SyncVersion:
        _, at = self._locate(request)
        for version in self._store.log(_id(request, "id"), before=at + 1):
            return version
        raise HTTPException(404, "This conversation has just been deleted.")


def _id(request: Request, name: str) -> str:
    if not finding.is_id(given := request.query_params.get(name, "")):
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
