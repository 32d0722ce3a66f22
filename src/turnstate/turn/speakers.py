"""Whose words the running code writes, when it names no user. It is known, or refused."""

from turnstate.errors import TurnStateSealedError
from turnstate.turn import frames

_ADVICE = "Pass the user to the adapter or its run, or open `store.turn(conversation, user=...)`"


def current_user(origin: object) -> str | None:
    """The user of the innermost turn on this origin, or of the one whose `after_commit` runs."""
    ended = None
    for turn, is_certain in frames.turns_around():
        transaction = turn.transaction
        if transaction.origin != origin:
            continue
        if not (transaction.is_open or isinstance(turn, frames.Sequel)):
            ended = ended or transaction.user
        elif not is_certain:
            raise TurnStateSealedError(
                "A generator has a turn open, and this may be its work or its consumer's, so "
                f"whose words these are is not known. {_ADVICE}, or mark the generator with "
                "@turnstate.isolated."
            )
        elif ended in (None, transaction.user):
            return transaction.user
        else:
            break
    if ended is not None:
        raise TurnStateSealedError(
            "The turn that started this work has ended, so whose words these are is not known. "
            f"{_ADVICE}, or start the work in turn.after_commit()."
        )
    return None
