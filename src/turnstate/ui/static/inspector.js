// The slider, the keyboard, and opening at a message. Every page can be read without this file.

const slider = document.querySelector(".stepper input");
slider?.addEventListener("input", () => {
  document.querySelector("output").value = slider.valueAsNumber.toLocaleString("en");
});
slider?.addEventListener("change", () => {
  location.assign(`${slider.dataset.address}&at=${slider.value}`);
});

const query = new URLSearchParams(location.search);

// The phrase that was searched for may be in any part of the message, and far down in it.
function markPhrase(message) {
  const words = query.get("phrase")?.match(/\S+/g);
  if (!words) return;
  const literal = (word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const phrase = new RegExp(words.map(literal).join("\\s+"), "i");
  for (const { firstChild: text } of document.querySelectorAll(`[data-of="${message}"]`)) {
    const found = text?.data?.match(phrase);
    if (!found) continue;
    const range = new Range(), mark = document.createElement("mark");
    range.setStart(text, found.index);
    range.setEnd(text, found.index + found[0].length);
    range.surroundContents(mark);
    return mark;
  }
}

function reveal() {
  const message = document.getElementById(location.hash.slice(1));
  if (message) {
    const target = markPhrase(message.id) ?? message;
    const fold = target.closest("details") ?? target.querySelector("details");
    if (fold) fold.open = true;
    // After the browser's own scroll to the message.
    const block = target === message ? "start" : "center";
    requestAnimationFrame(() => target.scrollIntoView({ block }));
  } else if (slider && query.has("at") && document.documentElement.scrollHeight > innerHeight) {
    // On a narrow screen the whole page scrolls, and the chosen turn is at the end of the chat.
    document.querySelector(".turn.chosen").scrollIntoView({ block: "end" });
  }
}
reveal();
addEventListener("hashchange", reveal);

document.addEventListener("keydown", (event) => {
  const modified = event.altKey || event.ctrlKey || event.metaKey;
  if (modified || event.target.matches("input")) return;
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector("[type=search]").select();
  } else if (!event.shiftKey) {
    document.querySelector(`[data-key="${CSS.escape(event.key)}"]`)?.click();
  }
});
