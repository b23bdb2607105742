// jupyterlab-deck decides which cells are on the screen. This starts it, runs the notebook, turns the pages, and
// sizes each slide to the window.
import { SpeakerWindow } from "./speaker.js";

const RUN = !location.pathname.includes("/workspaces/stored/");
// Text and figures are scaled by the first of these that fits. Past the last, a slide scrolls.
const FITS = Array.from({ length: 15 }, (_, step) => (140 - 5 * step) / 100);
const TURNS = { ArrowRight: 1, ArrowDown: 1, " ": 1, PageDown: 1, ArrowLeft: -1, ArrowUp: -1, PageUp: -1 };

const presenting = () => document.body.dataset.jpDeckMode === "presenting";

// One step for each press of a key. A cell with no slide type appears with the one before it.
function stepsOf(notebook) {
  const steps = [];
  let [slide, title] = [0, ""];
  notebook.widgets.forEach(({ model }, index) => {
    const { slide_type: type, notes } = model.getMetadata("slideshow") ?? {};
    if (type === "skip" || type === "notes") return;
    if (type || !steps.length) {
      if (type !== "fragment") slide += 1;
      if (model.type === "markdown") title = model.sharedModel.getSource().match(/^#+ (.*)/)?.[1] ?? title;
      steps.push({ slide, title, notes, first: index });
    }
    steps.at(-1).last = index;
  });
  return steps;
}

class Show {
  constructor(app, panel) {
    Object.assign(this, { app, panel, notebook: panel.content, speaker: new SpeakerWindow(), state: "stored outputs" });
    this.footer = panel.node.appendChild(document.createElement("footer"));
    this.footer.className = "coda-footer";
    for (const { model, node } of this.notebook.widgets) {
      const { keep_code: keepCode, lines } = model.getMetadata("slideshow") ?? {};
      node.classList.toggle("coda-keep-code", Boolean(keepCode));
      node.style.setProperty("--lines", lines ?? "none");
    }
    this.notebook.activeCellChanged.connect(() => this.refresh());
    // Outputs, maths and widgets all arrive late, and change a slide's height when they do.
    const resized = new ResizeObserver(() => this.refresh());
    resized.observe(this.notebook.viewportNode);
    resized.observe(panel.node);
    document.addEventListener("keydown", (event) => this.press(event), true);
  }

  position() {
    const steps = stepsOf(this.notebook);
    return { steps, at: Math.max(0, steps.findLastIndex(({ first }) => first <= this.notebook.activeCellIndex)) };
  }

  // A step's last cell is usually its code, so Ctrl+Enter runs that.
  go(number) {
    const steps = stepsOf(this.notebook);
    this.notebook.mode = "command";
    this.notebook.activeCellIndex = steps[Math.min(Math.max(number, 0), steps.length - 1)].last;
    this.notebook.deselectAll();
    this.notebook.activeCell.node.focus({ preventScroll: true });
    this.refresh();
  }

  press(event) {
    const { key, target } = event;
    if (!presenting() || this.app.shell.currentWidget !== this.panel) return;
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest(".jp-Dialog")) return;
    // An editor or a slider keeps its keys, except the two that a clicker sends.
    if (target.closest(".cm-editor, .jupyter-widgets, input") && !key.startsWith("Page")) return;
    const { steps, at } = this.position();
    if (key in TURNS) this.go(at + (event.shiftKey ? -1 : TURNS[key]));
    else if (key === "Home" || key === "End") this.go(key === "Home" ? 0 : steps.length);
    else if (key === "n") this.speaker.open((pressed) => this.press(pressed));
    else if (key === "r") this.run();
    else if (key.length > 1) return;
    // Any other letter stops here too: in a notebook, X cuts a cell and M turns it to text.
    event.preventDefault();
    event.stopPropagation();
    this.refresh();
  }

  // Slides leave out the cells that only set things up, so running those on show would not be enough.
  async run() {
    this.state = "running…";
    await this.panel.sessionContext.ready;
    const { at } = this.position();
    const finished = this.app.commands.execute("notebook:run-all-cells");
    this.go(at);
    await finished.catch(console.warn);
    const failure = this.notebook.model
      .toJSON()
      .cells.filter(({ metadata }) => !metadata.tags?.includes("raises-exception"))
      .flatMap(({ outputs }) => outputs ?? [])
      .find(({ output_type }) => output_type === "error");
    this.state = failure ? `stopped at ${failure.ename}: ${failure.evalue}` : "live";
    this.refresh();
  }

  refresh() {
    this.pending ??= requestAnimationFrame(() => {
      this.pending = null;
      if (!presenting() || !this.panel.isVisible) return;
      const { steps, at } = this.position();
      this.fit();
      const { slide, title } = steps[at];
      this.footer.textContent = `${title} · ${this.state} · ${slide} / ${steps.at(-1).slide}`;
      Object.assign(this.footer.dataset, { slide, state: this.state, stepsLeft: steps.length - 1 - at });
      this.speaker.show(steps, at);
    });
  }

  fit() {
    const { outerNode, viewportNode } = this.notebook;
    const wide = ".cm-scroller, .jp-OutputArea-output, .jp-RenderedMarkdown, mjx-container[display]";
    const parts = [...viewportNode.querySelectorAll(`.jp-deck-mod-onscreen :is(${wide})`)];
    document.body.style.setProperty("--screen", Math.min(innerWidth / 1280, innerHeight / 720));
    for (const fit of FITS) {
      document.body.style.setProperty("--fit", fit);
      const tooWide = parts.some((part) => part.scrollWidth > part.clientWidth + 1);
      if (!tooWide && viewportNode.offsetHeight <= outerNode.clientHeight) break;
    }
  }
}

async function start(app) {
  const link = Object.assign(document.createElement("link"), { rel: "stylesheet" });
  link.href = new URL("slides.css", import.meta.url);
  document.head.append(link);
  await app.restored;
  while (!app.shell.currentWidget?.sessionContext) await new Promise((resolve) => setTimeout(resolve, 100));
  const panel = app.shell.currentWidget;
  await panel.context.ready;
  await panel.revealed;
  await app.commands.execute("deck:start");
  const show = new Show(app, panel);
  show.go(0);
  if (RUN) await show.run();
}

// JupyterLab waits for `activate` before it restores anything, so that must not wait for `start`.
export default { id: "coda-mini-slides:plugin", autoStart: true, activate: (app) => void start(app) };
