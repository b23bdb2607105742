// A second window, for the speaker's own screen. It follows the slides, and its keys turn them.

const LABELS = { ask: "Ask", answer: "Answer", misconception: "Usual misconception" };

export class SpeakerWindow {
  open(onKey) {
    if (this.window && !this.window.closed) return this.window.focus();
    this.window = window.open("", "", "popup,width=640,height=600");
    if (!this.window) return; // the browser blocked it, and says so itself
    this.window.document.title = "Speaker notes";
    this.window.document.body.style = "font: 20px/1.4 system-ui, sans-serif; margin: 1.2em";
    this.window.document.addEventListener("keydown", onKey);
    window.addEventListener("pagehide", () => this.window.close());
  }

  // Notes belong to a section: the slide that carries them, and those after it that carry none.
  show(steps, at) {
    if (!this.window || this.window.closed) return;
    const page = this.window.document;
    const line = (tag, text) => Object.assign(page.createElement(tag), { textContent: text });
    const earlier = steps.slice(0, at + 1).filter(({ notes }) => notes);
    const section = earlier.pop();
    if (!section) return page.body.replaceChildren(line("p", "This slide has no notes."));
    const from = earlier.reduce((sum, { notes }) => sum + notes.minutes, 0);
    const next = steps.slice(at + 1).find(({ notes }) => notes);
    page.body.replaceChildren(
      line("h2", section.title),
      line("p", `Minutes ${from} to ${from + section.notes.minutes} · slide ${steps[at].slide}`),
      ...Object.entries(LABELS)
        .filter(([key]) => section.notes[key])
        .flatMap(([key, label]) => [line("b", label), line("p", section.notes[key])]),
      line("i", next ? `Next: ${next.title}` : "This is the last section."),
    );
  }
}
