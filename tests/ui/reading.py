"""What a page or a transcript says, and who says it."""

from html.parser import HTMLParser
from urllib.parse import urlencode


class _Chat(HTMLParser):
    def __init__(self):
        super().__init__()
        self.lines, self.bubbles, self.cut, self.asides = [], [], [], []
        self._open, self._speaker, self._heading = [], None, ""

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        classes = attributes.get("class", "").split()
        if "piece" in classes:
            self._speaker = classes[1]
            self.asides.append("removed" in classes)
        if tag == "a" and "said" in self._open:
            self.cut.append((self._speaker, attributes["href"]))
        if tag == "pre" or "bubble" in classes or (tag == "b" and "summary" in self._open):
            self.lines.append([self._speaker, ""])
            self.bubbles += self.lines[-1:] if "bubble" in classes else []
            tag = "said"
        if tag not in ("meta", "link", "img", "input"):
            self._open.append(tag)

    def handle_endtag(self, tag):
        self._open.pop()

    def handle_data(self, text):
        if self._open[-1:] == ["said"]:
            self.lines[-1][1] += text
        elif self._open[-1:] == ["h4"] and text.startswith("Result"):
            self._speaker = "tool"


def chat_of(client, conversation, **query):
    """Its `lines`: each bubble, tool's name, call and result with its speaker. `cut` has the
    links to the rest of those that are shortened."""
    answer = client.get(f"conversation?{urlencode({'id': conversation, **query})}")
    assert answer.status_code == 200 and 'role="alert"' not in answer.text
    chat = _Chat()
    chat.feed(answer.text)
    chat.lines = [(speaker, text) for speaker, text in chat.lines if text]
    return chat


def lines_of(shown):
    """The same, from what `show` printed."""
    lines, speaker = [], None
    for line in shown.splitlines():
        if line[9:11] in (" │", " |"):
            speaker = line[:9].strip() or speaker
            lines.append((speaker, line[12:]))
    return lines
