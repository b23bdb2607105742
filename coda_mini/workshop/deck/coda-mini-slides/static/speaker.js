// A second window, for the speaker's own screen. It follows the slides, and takes the same keys.

const LABELS = { ask: "Ask", answer: "Answer", misconception: "Usual misconception" };

// Notes are typed by hand, so any part may be missing. `present.Notes` reads them in the same way.
function readNotes(notes) {
  const { minutes, ...parts } = notes.constructor === Object ? notes : { note: notes };
  const keys = new Set([...Object.keys(LABELS), ...Object.keys(parts)]);
  const label = (key) => LABELS[key] ?? key.charAt(0).toUpperCase() + key.slice(1);
  const said = [...keys].filter((key) => parts[key]).map((key) => [label(key), [parts[key]].flat().join(" ")]);
  return { minutes: Number(minutes) || 0, said };
}

export class SpeakerWindow {
  // Returns false if the browser blocked the window.
  open(onKey) {
    if (!this.window || this.window.closed) {
      this.window = window.open("", "", "popup,width=640,height=600");
      if (!this.window) return false;
      this.window.document.title = "Speaker notes";
      this.window.document.body.style = "font: 20px/1.4 system-ui, sans-serif; margin: 1.2em";
      this.window.document.addEventListener("keydown", onKey);
      window.addEventListener("pagehide", () => this.window?.close());
    }
    this.window.focus();
    return true;
  }

  // Notes belong to a section: the slide that carries them, and those after it that carry none.
  show(steps, at, status) {
    if (!this.window || this.window.closed) return;
    const page = this.window.document;
    const line = (tag, text) => Object.assign(page.createElement(tag), { textContent: text });
    const heading = [line("small", `Slide ${steps[at].slide} of ${steps.at(-1).slide} · ${status}`)];
    const earlier = steps.slice(0, at + 1).filter(({ notes }) => notes);
    const section = earlier.pop();
    if (!section) return page.body.replaceChildren(...heading, line("p", "This slide has no notes."));
    const { minutes, said } = readNotes(section.notes);
    const from = earlier.reduce((sum, { notes }) => sum + readNotes(notes).minutes, 0);
    const next = steps.slice(at + 1).find(({ notes }) => notes);
    heading.push(line("h2", section.title));
    if (minutes) heading.push(line("p", `Minutes ${from} to ${from + minutes}`));
    page.body.replaceChildren(
      ...heading,
      ...said.flatMap(([label, text]) => [line("b", label), line("p", text)]),
      line("i", next ? `Next: ${next.title}` : "This is the last section."),
    );
  }
}
