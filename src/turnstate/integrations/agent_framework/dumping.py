"""What `to_dict` gives, in half the time: it walks a message's contents again at each level."""

import json
from copy import copy
from typing import Any

from agent_framework import AgentResponse, Message


def dump_message(message: Message) -> dict[str, Any]:
    contents = [content.to_dict() for content in message.contents]
    try:
        json.dumps(contents)
    except (TypeError, ValueError):  # the second walk is for what is not JSON yet
        return message.to_dict()
    shell = copy(message)
    shell.contents = []
    return shell.to_dict() | {"contents": contents}


def dump_response(response: AgentResponse[Any]) -> dict[str, Any]:
    shell = copy(response)
    shell.messages = []
    return shell.to_dict() | {"messages": list(map(dump_message, response.messages))}
