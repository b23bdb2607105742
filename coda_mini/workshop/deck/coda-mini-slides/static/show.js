// One notebook as slides. jupyterlab-deck decides which cells are on the screen, from the active one. This turns the
// pages, does what the keys ask, and writes the foot of the slide.
import { Autosave } from "./autosave.js";
import { pressKey } from "./input.js";
import { layOut } from "./layout.js";
import { Runner } from "./runner.js";
import { SpeakerWindow } from "./speaker.js";
import { runStatus, saveStatus } from "./status.js";
import { isCode, isShown, slideshowOf, stepAt, stepsOf } from "./steps.js";

const NOTICE_MS = 4000;
const INTERRUPT_NOTICE = "Press I again to interrupt the cell.";

export const presenting = () => document.body.dataset.jpDeckMode === "presenting";

export class Show {
  speaker = new SpeakerWindow();
  notice = ""; // the answer to a key, which goes after a few seconds
  dismissedFault = "";

  constructor(app, panel) {
    Object.assign(this, { panel, notebook: panel.content });
    this.runner = new Runner(panel, () => this.refresh());
    this.autosave = new Autosave(panel, app.serviceManager.contents, () => this.refresh());
    const addLine = (className, role) =>
      panel.node.appendChild(Object.assign(document.createElement("div"), { className, role }));
    this.faultLine = addLine("coda-fault", "alert");
    this.noticeLine = addLine("coda-notice", "status");
    this.footer = addLine("coda-footer", "contentinfo");
    this.notebook.activeCellChanged.connect(() => this.refresh());
    // Outputs, maths and widgets all arrive late, and change a slide's height when they do.
    const resized = new ResizeObserver(() => this.refresh());
    resized.observe(this.notebook.viewportNode);
    resized.observe(panel.node);
  }

  position() {
    const steps = stepsOf(this.notebook);
    return { steps, at: stepAt(steps, this.notebook.activeCellIndex) };
  }

  // The cells of this slide, as far as it has been revealed.
  cellsOnShow() {
    const { steps, at } = this.position();
    const { first } = steps.find(({ slide }) => slide === steps[at].slide);
    return this.notebook.widgets.slice(first, steps[at].last + 1).filter(isShown);
  }

  enter() {
    for (const cell of this.notebook.widgets) {
      const { keep_code: keepCode, lines } = slideshowOf(cell);
      cell.node.classList.toggle("coda-keep-code", Boolean(keepCode));
      cell.node.classList.toggle("coda-few-lines", Boolean(lines));
      cell.node.style.setProperty("--lines", lines ?? "none");
      if (cell.model.type === "markdown") cell.rendered = true;
    }
    this.turn(0);
  }

  // The notebook takes a few frames to get its own layout back, and only then can it scroll to the slide.
  leave() {
    const [first] = this.cellsOnShow();
    const resized = new ResizeObserver(() => first?.node.scrollIntoView({ block: "start" }));
    resized.observe(this.notebook.viewportNode);
    setTimeout(() => resized.disconnect(), 1000);
  }

  go(number) {
    const steps = stepsOf(this.notebook);
    this.notebook.mode = "command";
    this.notebook.activeCellIndex = steps[Math.min(Math.max(number, 0), steps.length - 1)].last;
    this.notebook.deselectAll();
    this.notebook.activeCell.node.focus({ preventScroll: true });
    this.tell("");
  }

  turn(by) {
    this.go(this.position().at + by);
  }

  // Takes the keys back from an editor or a widget. If none has them, it hides the fault until there is another.
  escape() {
    if (!document.activeElement.closest(".cm-editor, .jupyter-widgets")) this.dismissedFault = this.fault;
    this.turn(0);
  }

  openNotes() {
    const opened = this.speaker.open((event) => presenting() && pressKey(event, this));
    this.tell(opened ? "" : "The browser blocked the notes. Allow pop-ups for this page, and press N again.");
  }

  // Slides leave out the cells that only set things up, so running those on show would not be enough.
  runAll() {
    if (this.runner.busy) return this.tell("Still running. To interrupt it, press I twice.");
    this.dismissedFault = "";
    this.tell("");
    this.runner.runAll();
  }

  // Runs the cell that is being edited, or else the last one on show.
  async runCell() {
    const { activeCell, mode } = this.notebook;
    const cell = mode === "edit" && isCode(activeCell) ? activeCell : this.cellsOnShow().findLast(isCode);
    if (!cell) return this.tell("This slide has no code to run.");
    this.dismissedFault = "";
    this.turn(0);
    // A quick cell gives the same output at once, and would seem not to have run.
    cell.node.animate({ filter: ["opacity(0.3)", "none"] }, 600);
    const mustWait = this.runner.busy;
    if (mustWait) this.tell("This cell will run when the others have.");
    await this.runner.runCell(cell);
    if (!mustWait && this.runner.ran.has(cell)) this.tell("The cell has run.");
  }

  interrupt() {
    const isSecondPress = this.notice === INTERRUPT_NOTICE;
    if (isSecondPress) this.runner.interrupt();
    this.tell(isSecondPress ? "" : INTERRUPT_NOTICE);
  }

  tell(notice) {
    this.notice = notice;
    clearTimeout(this.noticeTimer);
    if (notice) this.noticeTimer = setTimeout(() => this.tell(""), NOTICE_MS);
    this.refresh();
  }

  refresh() {
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      if (!presenting() || this.panel.isDisposed || !this.panel.isVisible) return;
      const { steps, at } = this.position();
      this.writeStatus(steps, at);
      layOut(this.notebook, this.cellsOnShow(), steps[at].title);
    });
  }

  writeStatus(steps, at) {
    const { slide, title } = steps[at];
    const [run, save] = [runStatus(this.runner, steps), saveStatus(this.autosave)];
    this.fault = [save.fault, run.fault].filter(Boolean).join(" ");
    this.faultLine.textContent = this.fault === this.dismissedFault ? "" : this.fault;
    this.noticeLine.textContent = this.notice;
    const place = `${slide} / ${steps.at(-1).slide}`;
    this.footer.textContent = [title, save.state, run.state, place].filter(Boolean).join(" · ");
    Object.assign(this.footer.dataset, { slide, state: run.state, stepsLeft: steps.length - 1 - at });
    this.speaker.show(steps, at, [this.fault || run.state, this.notice].filter(Boolean).join(" · "));
  }
}
