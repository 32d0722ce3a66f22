"""`CustomKey`: names an `AgentState`'s scope by channel and conversation."""

from dataclasses import dataclass

from turnstate.arguments import Id, checked_id


@dataclass(frozen=True)
class CustomKey:
    """Stands for the key `channel/conversations/id[/namespace]`, which `str()` gives."""

    channel_id: Id
    conversation_id: Id
    namespace: Id | None = None

    def __post_init__(self) -> None:
        checked_id(str(self), "custom key")

    def __str__(self) -> str:
        parts = [
            checked_id(self.channel_id, "channel id"),
            "conversations",
            checked_id(self.conversation_id, "conversation id"),
        ]
        if self.namespace is not None:
            parts.append(checked_id(self.namespace, "custom key's namespace"))
        # Escaped, or the id "a/b" would be the id "a" in the namespace "b".
        return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)
