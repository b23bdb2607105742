// Saves a notebook as soon as it is edited. JupyterLab's own autosave is off: it waits two minutes, and it would also
// rewrite a lesson that has only been run.

const DELAY_MS = 300;
const RETRY_MS = 3000;

// All that a person writes in a notebook, without what running it changes.
function writtenIn(notebook) {
  const cells = notebook.widgets.map(({ model }) => {
    const { trusted, execution, ...metadata } = model.metadata;
    return [model.type, model.sharedModel.getSource(), metadata];
  });
  const { kernelspec, language_info, ...metadata } = notebook.model.metadata;
  return JSON.stringify([cells, metadata]);
}

export class Autosave {
  hasSaved = false;
  copyPath = ""; // where edits go when something else has changed the notebook's own file
  failure = "";

  constructor(panel, contents, onChange) {
    Object.assign(this, { panel, contents, onChange, saved: writtenIn(panel.content) });
    panel.model.contentChanged.connect(() => this.schedule(DELAY_MS));
  }

  get hasUnsavedEdit() {
    return writtenIn(this.panel.content) !== this.saved;
  }

  schedule(delay) {
    this.isStale = true;
    this.timer ??= setTimeout(async () => {
      this.isStale = false;
      if (this.panel.isDisposed) return;
      await this.save();
      this.timer = null;
      // JupyterLab asks before closing a dirty notebook. Kept for unsaved edits, that question is worth reading.
      if (!this.panel.isDisposed) this.panel.model.dirty = this.hasUnsavedEdit;
      if (this.isStale || this.failure) this.schedule(this.failure ? RETRY_MS : DELAY_MS);
      this.onChange();
    }, delay);
  }

  // After the first edit, new outputs are saved too, or the file would keep the error of a typo that was mended.
  async save() {
    if (!this.hasUnsavedEdit && !this.hasSaved && !this.failure) return;
    const { context, content, model } = this.panel;
    const written = writtenIn(content);
    try {
      if (await this.fileHasChanged()) {
        const time = new Date().toLocaleString("sv").replace(" ", "_").replaceAll(":", "");
        this.copyPath ||= context.path.replace(/\.ipynb$/, `.edited_${time}.ipynb`);
        await this.contents.save(this.copyPath, { type: "notebook", format: "json", content: model.toJSON() });
      } else {
        this.copyPath = "";
        await context.save();
      }
      Object.assign(this, { saved: written, hasSaved: true, failure: "" });
    } catch (error) {
      this.failure = error instanceof TypeError ? "the server does not answer" : error.message;
    }
  }

  // JupyterLab would ask whether to overwrite it, in a dialog that takes the presenter's next Space for an answer.
  async fileHasChanged() {
    const { path, contentsModel } = this.panel.context;
    try {
      const onDisk = await this.contents.get(path, { content: false, hash: true });
      return onDisk.hash !== contentsModel.hash;
    } catch (error) {
      if (error.response?.status === 404) return false;
      throw error;
    }
  }
}
