"""Conversation state, user state and chat history for AI agents. A turn is a transaction."""

from turnstate import sync
from turnstate.errors import (
    AlreadyExists,
    AlreadyHeld,
    BranchError,
    CommitUnknown,
    ConflictError,
    CorruptRecord,
    DuplicateTurn,
    EncryptionKeyError,
    GiveUp,
    InvalidExport,
    InvalidStoredValue,
    LeaseLost,
    NoActiveRun,
    NoActiveTurn,
    ReadOnlyError,
    StepError,
    StorageError,
    StoreNotFound,
    TurnBusy,
    TurnstateError,
    TurnStateSealedError,
    UnfinishedTurn,
    Unreachable,
    UnsupportedValue,
    VersionUnavailable,
)
from turnstate.format.keyring import generate_key
from turnstate.interfaces.agent_state import AgentState, ConversationState, UserState
from turnstate.interfaces.custom_key import CustomKey
from turnstate.interfaces.history_provider import (
    ChatHistoryProvider,
    InvokedContext,
    InvokingContext,
)
from turnstate.interfaces.properties import StatePropertyAccessor
from turnstate.memory.embedder import Embedder
from turnstate.operate.check import Damage
from turnstate.operate.erase import Erasure
from turnstate.operate.listing import ConversationInfo
from turnstate.operate.log import Change, Marker, Version
from turnstate.operate.restore import Restored
from turnstate.operate.stats import Stats
from turnstate.state.container import TurnStateContainer
from turnstate.state.keys import Key
from turnstate.state.turn_state import TurnState
from turnstate.store import Store, open
from turnstate.turn.branches import fork, parallel, race
from turnstate.turn.history import Entry, History
from turnstate.turn.memory import Hit, Memory, Note
from turnstate.turn.orders import Incoming
from turnstate.turn.runs import RunVar, isolated
from turnstate.turn.snapshot import Snapshot
from turnstate.turn.turn import Turn, current
from turnstate.work.outcome import Outcome
from turnstate.work.pending import Pending
from turnstate.work.sending import Reply
from turnstate.work.worker import Worker

__all__ = [
    "AgentState",
    "AlreadyExists",
    "AlreadyHeld",
    "BranchError",
    "Change",
    "ChatHistoryProvider",
    "CommitUnknown",
    "ConflictError",
    "ConversationInfo",
    "ConversationState",
    "CorruptRecord",
    "CustomKey",
    "Damage",
    "DuplicateTurn",
    "Embedder",
    "EncryptionKeyError",
    "Entry",
    "Erasure",
    "GiveUp",
    "History",
    "Hit",
    "Incoming",
    "InvalidExport",
    "InvalidStoredValue",
    "InvokedContext",
    "InvokingContext",
    "Key",
    "LeaseLost",
    "Marker",
    "Memory",
    "NoActiveRun",
    "NoActiveTurn",
    "Note",
    "Outcome",
    "Pending",
    "ReadOnlyError",
    "Reply",
    "Restored",
    "RunVar",
    "Snapshot",
    "StatePropertyAccessor",
    "Stats",
    "StepError",
    "StorageError",
    "Store",
    "StoreNotFound",
    "Turn",
    "TurnBusy",
    "TurnState",
    "TurnStateContainer",
    "TurnStateSealedError",
    "TurnstateError",
    "UnfinishedTurn",
    "Unreachable",
    "UnsupportedValue",
    "UserState",
    "Version",
    "VersionUnavailable",
    "Worker",
    "current",
    "fork",
    "generate_key",
    "isolated",
    "open",
    "parallel",
    "race",
    "sync",
]
