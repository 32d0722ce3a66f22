"""The same small bot on each framework's real runner, for the shared scenarios and the benchmark.

For a message with the text T, a bot's scripted model first calls the tool `note(text=T)`. The tool
returns `noted(T)`, and appends T to a list in the framework's conversation state and to one in its
user state, where it has those. The model then replies with `script.reply(heard)`, or streams
`script.pieces(heard)`: `heard` is the text of every user message that the model was given. A
framework without models or messages does the same in its handler, and keeps the lines in state.

To add a framework, add a module here that is named as its adapter is. It is found by itself, and
gives three names (`openai_agents.py` is a short example):

    ABOUT = About(...)

    @asynccontextmanager
    async def ours(store, script, *, wrapped=True): ...
        # A `Bot` on our adapter, set up as its docs page says. Without `wrapped` there is no turn,
        # middleware or capability: the adapter only takes the place of the framework's store.

    @asynccontextmanager
    async def own(folder, script): ...
        # The same `Bot` on the framework's most durable local store, with its files in `folder`.

Importing the module must start no thread, since child processes are forked after it.
"""

import asyncio
import importlib
import os
import pkgutil
from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

import turnstate

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", PYDANTIC_AI_NO_VERSION_CHECK="1"
)

GROUP = "group"
NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def load(name):
    return importlib.import_module(f"{__name__}.{name}")


class About(NamedTuple):
    title: str
    packages: list[str]
    """The distributions whose versions the table names."""
    own: str
    """The framework's own store and its settings, in a few words."""
    remedies: str = ""
    """Any option of the framework that helps with the faults, in a sentence or two."""
    own_is_durable: bool = True
    """False if all it has locally is memory: then it is not killed, and its time is marked."""
    resumes: bool = False
    """True if a failed run keeps its steps, for a redelivery to go on from."""
    groups: bool = False
    """True if users can share the conversation `GROUP`."""
    user_state_is_per_chat: bool = False


class Message(NamedTuple):
    conversation: str
    user: str
    id: str
    text: str


class Memory(NamedTuple):
    """What is stored, read through the framework's own interface."""

    lines: list[tuple[str, str]]
    """Each message as in `exchange`: its kind and its text."""
    notes: list[str] | None = None
    """The list in conversation state (empty if unset), or None if the framework has none."""
    user_notes: list[str] | None = None
    """Likewise for user state."""


class Bot(Protocol):
    async def say(self, message: Message) -> str | None:
        """Deliver a message and return the reply. A redelivery may return None. If the model
        fails, this may raise or return, as the framework does."""

    def stream(self, message: Message) -> AsyncIterator[str]:
        """An async generator of the reply's pieces as they come. Closing it is the client walking
        away: clean up no more than the docs page tells users to."""

    async def recall(self, conversation: str, user: str) -> Memory: ...


def noted(text):
    return f"noted {text}"


effect = None
"""A test can set this to a function like `noted`, which each bot's tool then calls as a step."""


async def noting(text):
    if effect is None:
        return noted(text)
    return await turnstate.current().step(f"note {text}", effect, text)


def answer(heard):
    return f"reply {len(heard)} to {heard[-1]}"


def exchange(heard):
    """The lines that the last of these texts adds."""
    text = heard[-1]
    return [("user", text), ("call", text), ("result", noted(text)), ("reply", answer(heard))]


def transcript(texts):
    """The lines of a conversation in which each text was answered knowing all before it."""
    return [line for n in range(len(texts)) for line in exchange(texts[: n + 1])]


class ModelFailed(Exception):
    pass


class Script:
    """What the model replies. In the middle of a reply it can fail, or stall until released."""

    def __init__(self):
        self.failing, self.stalling = set(), set()  # the texts to do so for
        self.stalled, self.released = asyncio.Event(), asyncio.Event()
        self.asked = []

    async def pieces(self, heard):
        self.asked.append(heard[-1])
        first, space, rest = answer(heard).partition(" ")
        yield first + space
        await asyncio.sleep(0)  # as any real model would, let other runs in
        if heard[-1] in self.failing:
            raise ModelFailed("The scripted model failed.")
        if heard[-1] in self.stalling:
            self.stalled.set()
            await self.released.wait()
        yield rest

    async def reply(self, heard):
        return "".join([piece async for piece in self.pieces(heard)])
