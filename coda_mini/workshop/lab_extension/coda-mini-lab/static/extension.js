// Two changes to JupyterLab: output wraps between words, and going back to the file on disk loses nothing typed.
{
  const BACKUPS = "backups";

  function wrapBetweenWords() {
    const rule = "body .jp-OutputArea-output pre { word-break: normal; }";
    document.head.append(Object.assign(document.createElement("style"), { textContent: rule }));
  }

  // Saves the document as the browser has it, named as `coda-mini reset` names its backups. Returns the path.
  async function backUp(contents, context) {
    const time = new Date().toLocaleString("sv").replace(/[-:]/g, "").replace(" ", "-");
    const name = context.path.split("/").pop();
    const path = `${BACKUPS}/${name.replace(/(\.[^.]*)?$/, `-${time}-unsaved$1`)}`;
    const file =
      context.contentsModel.type === "notebook"
        ? { type: "notebook", format: "json", content: context.model.toJSON() }
        : { type: "file", format: "text", content: context.model.toString() };
    await contents.save(BACKUPS, { type: "directory" });
    await contents.save(path, file);
    return path;
  }

  // Reloading from disk, from the menu or from the "File Changed" dialog, ends in `context.revert`.
  // That dialog is what a learner meets when a file was upgraded or pulled while its tab held unsaved work.
  function backUpBeforeReverting(app, context) {
    const revert = context.revert.bind(context);
    const notify = (type, message, actions = []) =>
      app.commands.execute("apputils:notify", { type, message, options: { autoClose: false, actions } });

    context.revert = async () => {
      if (!context.model.dirty) return revert();
      let path;
      try {
        path = await backUp(app.serviceManager.contents, context);
      } catch (error) {
        notify("error", `Not reloaded, because your unsaved changes could not be copied to ${BACKUPS}/.`);
        throw error;
      }
      const open = { label: "Open", commandId: "docmanager:open", args: { path } };
      notify("info", `Your unsaved changes are kept in ${path}`, [open]);
      return revert();
    };
  }

  const plugin = {
    id: "coda-mini-lab:plugin",
    autoStart: true,
    activate(app) {
      wrapBetweenWords();
      const guarded = new WeakSet();
      // A document has to become the current one before anything can be typed in it.
      app.shell.currentChanged.connect((_, { newValue: widget }) => {
        if (!widget?.context?.revert || guarded.has(widget.context)) return;
        guarded.add(widget.context);
        backUpBeforeReverting(app, widget.context);
      });
    },
  };

  // JupyterLab finds an extension as a webpack "container", and this is the least that it accepts as one.
  (window._JUPYTERLAB ??= {})["coda-mini-lab"] = { init() {}, get: async () => () => plugin };
}
