"""The same few messages in each provider's format."""

CHAT, RESPONSES, OLLAMA = "openai_chat", "openai_responses", "ollama"
ANTHROPIC, BEDROCK = "anthropic_messages", "bedrock_converse"
GEMINI, INTERACTIONS = "gemini_contents", "gemini_interactions"
NAMES = {
    CHAT: "openai-chat",
    RESPONSES: "openai-responses",
    ANTHROPIC: "anthropic",
    GEMINI: "gemini",
    INTERACTIONS: "gemini-interactions",
    BEDROCK: "bedrock",
    OLLAMA: "ollama",
}
SYSTEM = {"role": "system", "content": "Be brief."}


def user(text="hi", format_=CHAT):
    if format_ == GEMINI:
        return {"role": "user", "parts": [{"text": text}]}
    if format_ == INTERACTIONS:
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}
    return {"role": "user", "content": [{"text": text}] if format_ == BEDROCK else text}


def says(text="hello", format_=CHAT):
    if format_ == GEMINI:
        return {"role": "model", "parts": [{"text": text}] if text else []}
    if format_ == INTERACTIONS:
        return {"type": "model_output", "content": [{"type": "text", "text": text}]}
    return {"role": "assistant", "content": [{"text": text}] if format_ == BEDROCK else text}


def calls(format_, *ids):
    if format_ == CHAT:
        function = {"name": "look", "arguments": "{}"}
        made = [{"id": id_, "type": "function", "function": function} for id_ in ids]
        return [{"role": "assistant", "content": None, "tool_calls": made}]
    if format_ == OLLAMA:
        made = [{"function": {"name": id_, "arguments": {}}} for id_ in ids]
        return [{"role": "assistant", "content": "", "tool_calls": made}]
    if format_ == RESPONSES:
        call = {"type": "function_call", "name": "look", "arguments": "{}"}
        return [{**call, "call_id": id_} for id_ in ids]
    if format_ == INTERACTIONS:
        return [{"type": "function_call", "id": i, "name": "look", "arguments": {}} for i in ids]
    if format_ == ANTHROPIC:
        blocks = [{"type": "tool_use", "id": id_, "name": "look", "input": {}} for id_ in ids]
        return [{"role": "assistant", "content": blocks}]
    if format_ == BEDROCK:
        blocks = [{"toolUse": {"toolUseId": id_, "name": "look", "input": {}}} for id_ in ids]
        return [{"role": "assistant", "content": blocks}]
    return [{"role": "model", "parts": [{"functionCall": {"name": id_}} for id_ in ids]}]


def results(format_, *ids, text="found"):
    if format_ == CHAT:
        return [{"role": "tool", "tool_call_id": id_, "content": text} for id_ in ids]
    if format_ == OLLAMA:
        return [{"role": "tool", "tool_name": id_, "content": text} for id_ in ids]
    if format_ == RESPONSES:
        return [{"type": "function_call_output", "call_id": id_, "output": text} for id_ in ids]
    if format_ == INTERACTIONS:
        return [{"type": "function_result", "call_id": id_, "result": text} for id_ in ids]
    if format_ == ANTHROPIC:
        blocks = [{"type": "tool_result", "tool_use_id": id_, "content": text} for id_ in ids]
        return [{"role": "user", "content": blocks}]
    if format_ == BEDROCK:
        blocks = [{"toolResult": {"toolUseId": id_, "content": [{"text": text}]}} for id_ in ids]
        return [{"role": "user", "content": blocks}]
    parts = [{"functionResponse": {"name": id_, "response": {"output": text}}} for id_ in ids]
    return [{"role": "user", "parts": parts}]


def step(format_, id_="a", text="found"):
    return calls(format_, id_) + results(format_, id_, text=text)


def photo(format_, data, text="look at this"):
    """A user's message with a PNG, given as base64."""
    url = f"data:image/png;base64,{data}"
    if format_ == OLLAMA:
        return {**user(text), "images": [data]}
    if format_ == GEMINI:
        picture = {"inlineData": {"mimeType": "image/png", "data": data}}
        return {"role": "user", "parts": [{"text": text}, picture]}
    words = {"type": "input_text" if format_ == RESPONSES else "text", "text": text}
    source = {"type": "base64", "media_type": "image/png", "data": data}
    content = {
        CHAT: [words, {"type": "image_url", "image_url": {"url": url}}],
        RESPONSES: [words, {"type": "input_image", "image_url": url, "detail": "auto"}],
        ANTHROPIC: [words, {"type": "image", "source": source}],
        INTERACTIONS: [words, {"type": "image", "mime_type": "image/png", "data": data}],
        BEDROCK: [{"text": text}, {"image": {"format": "png", "source": {"bytes": data}}}],
    }
    return {**user(text, format_), "content": content[format_]}


def chat(exchanges, format_=CHAT, first=0):
    return [
        message
        for n in range(first, first + exchanges)
        for message in (user(f"question {n}", format_), says(f"answer {n}", format_))
    ]
