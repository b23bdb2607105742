// Runs a deck's cells one at a time. JupyterLab's Run All clears every output first, so one error blanks the rest.
import { isCode } from "./steps.js";

const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";
const KERNEL_ENDINGS = { restarting: "was restarted", autorestarting: "died", dead: "died" };

const outputsOf = (cell) => cell.model.outputs.toJSON();
export const errorOf = (cell) => outputsOf(cell).find(({ output_type }) => output_type === "error");

// A widget dies with its kernel. Ours have a picture in the same output, which JupyterLab falls back on.
function replaceWidgetsWithPictures(cell) {
  const outputs = outputsOf(cell);
  const widgets = outputs.filter(({ data }) => data?.[WIDGET_VIEW] && data["image/png"]);
  for (const output of widgets) output.data = { ...output.data, [WIDGET_VIEW]: undefined };
  if (widgets.length) cell.model.outputs.fromJSON(JSON.parse(JSON.stringify(outputs)));
}

export class Runner {
  queue = new Set();
  ran = new Set(); // the cells that the present kernel has run
  busy = false;
  running = null; // the cell in the kernel now
  failed = null; // the cell whose error stopped the last run
  kernelEnding = ""; // what became of the last kernel, until something is run again
  abandonCell = () => {};

  constructor(panel, onChange) {
    Object.assign(this, { notebook: panel.content, session: panel.sessionContext, onChange });
    this.hasConnected = this.kernel?.connectionStatus === "connected";
    this.session.statusChanged.connect((_, status) => {
      if (status in KERNEL_ENDINGS) this.loseKernel(KERNEL_ENDINGS[status]);
    });
    this.session.kernelChanged.connect((_, { oldValue }) => {
      if (oldValue) this.loseKernel("was shut down");
    });
    this.session.connectionStatusChanged.connect((_, status) => {
      if (status === "connected") this.hasConnected = true;
      else this.abandonCell();
      onChange();
    });
  }

  get kernel() {
    return this.session.session?.kernel;
  }

  get cells() {
    return this.notebook.widgets.filter(isCode);
  }

  get isDisconnected() {
    const status = this.kernel?.connectionStatus;
    return status === "disconnected" || (this.hasConnected && status !== "connected");
  }

  loseKernel(ending) {
    if (this.notebook.isDisposed) return;
    this.kernelEnding = ending;
    this.hasConnected = false;
    this.ran.clear();
    this.abandonCell();
    this.cells.forEach(replaceWidgetsWithPictures);
    this.onChange();
  }

  runAll() {
    return this.run(this.cells);
  }

  // A cell needs the names that those before it define, so any that this kernel has not run go first.
  runCell(cell) {
    const before = this.cells.slice(0, this.cells.indexOf(cell));
    return this.run([...before.filter((earlier) => !this.ran.has(earlier)), cell]);
  }

  async run(cells) {
    for (const cell of cells) this.queue.add(cell);
    if (this.busy) return;
    Object.assign(this, { busy: true, failed: null });
    this.onChange();
    try {
      await this.session.ready;
      if (!this.kernel || this.kernel.status === "dead") await this.session.startKernel();
      this.kernelEnding = this.kernel ? "" : "could not be started";
      if (!this.kernel || this.isDisconnected) return;
      for (const cell of this.queue) {
        this.queue.delete(cell);
        if (!cell.isDisposed && !(await this.execute(cell))) break;
      }
    } finally {
      this.queue.clear();
      Object.assign(this, { busy: false, running: null });
      this.onChange();
    }
  }

  // Returns whether the run may go on. A cell that gets no reply has its outputs put back.
  async execute(cell) {
    const earlierOutputs = outputsOf(cell);
    this.running = cell;
    this.ran.add(cell);
    this.onChange();
    const abandoned = new Promise((resolve) => (this.abandonCell = resolve));
    const executed = cell.constructor.execute(cell, this.session).catch(console.warn);
    const reply = await Promise.race([executed, abandoned]);
    if (cell.isDisposed || !cell.model.sharedModel.getSource().trim()) return true;
    if (!reply) {
      cell.model.outputs.fromJSON(earlierOutputs);
      replaceWidgetsWithPictures(cell);
      return false;
    }
    const isMeantToRaise = cell.model.getMetadata("tags")?.includes("raises-exception");
    if (reply.content.status === "ok" || isMeantToRaise) return true;
    this.ran.delete(cell);
    this.failed = cell;
    return false;
  }

  interrupt() {
    this.kernel?.interrupt().catch(console.warn);
  }
}
