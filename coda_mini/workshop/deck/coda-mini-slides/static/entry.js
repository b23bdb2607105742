// JupyterLab finds an extension as a webpack "container". This is the least one that loads a plain module.
{
  const folder = document.currentScript.src;
  (window._JUPYTERLAB ??= {})["coda-mini-slides"] = {
    init() {},
    async get() {
      const { default: plugin } = await import(new URL("slides.js", folder));
      return () => plugin;
    },
  };
}
