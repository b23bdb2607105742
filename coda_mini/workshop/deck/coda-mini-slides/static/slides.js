// The JupyterLab plugin. It gives every notebook that is opened a Show, and starts the slides of the first.
import { listenToPresenter } from "./input.js";
import { presenting, Show } from "./show.js";

const RUN = !location.pathname.includes("/workspaces/stored/");
const LAST_PLACE = "coda-mini-slides:place";

// Leaving the slides makes JupyterLab restore the tabs that its workspace holds, in place of the deck's notebook.
function ignoreStoredLayout(app) {
  app.serviceManager.workspaces.fetch = async (id) => ({ data: {}, metadata: { id } });
}

// A dialog hides the slide and takes the keys, and a clicker cannot close it. One with a single button asks nothing,
// such as the one for a dead kernel, so it is closed, and its heading shown at the foot of the slide.
function closeNotices(currentShow) {
  new MutationObserver(() => {
    const buttons = document.querySelectorAll(".jp-Dialog .jp-Dialog-button");
    if (buttons.length !== 1 || !currentShow()) return;
    const heading = document.querySelector(".jp-Dialog-header")?.textContent;
    if (heading && !currentShow().fault) currentShow().tell(heading);
    buttons[0].click();
  }).observe(document.body, { childList: true });
}

// A clicker's "start" button sends F5, so a reload comes back to the same slide.
function keepPlaceOnReload(show) {
  const { path } = show.panel.context;
  const wasReloaded = performance.getEntriesByType("navigation")[0]?.type === "reload";
  const last = JSON.parse(sessionStorage.getItem(LAST_PLACE));
  show.go(wasReloaded && last?.path === path ? last.at : 0);
  window.addEventListener("pagehide", () => {
    if (!show.panel.isDisposed) sessionStorage.setItem(LAST_PLACE, JSON.stringify({ path, at: show.position().at }));
  });
}

async function start(app) {
  const link = Object.assign(document.createElement("link"), { rel: "stylesheet" });
  link.href = new URL("slides.css", import.meta.url);
  document.head.append(link);
  await app.restored;

  const shows = new WeakMap();
  const currentShow = () => (presenting() ? shows.get(app.shell.currentWidget) : undefined);
  listenToPresenter(currentShow);
  closeNotices(currentShow);
  new MutationObserver(() => {
    const show = shows.get(app.shell.currentWidget);
    if (presenting()) show?.enter();
    else show?.leave();
  }).observe(document.body, { attributeFilter: ["data-jp-deck-mode"] });

  let isFirst = true;
  async function adopt(panel) {
    if (!panel?.content?.widgets || !panel.sessionContext) return; // not a notebook
    await panel.context.ready;
    await panel.revealed;
    if (!shows.has(panel)) shows.set(panel, new Show(app, panel));
    const show = shows.get(panel);
    if (isFirst) {
      isFirst = false;
      await app.commands.execute("deck:start");
      keepPlaceOnReload(show);
      if (RUN) show.runAll();
    }
    if (presenting()) show.enter();
  }
  app.shell.currentChanged.connect((_, { newValue }) => adopt(newValue));
  await adopt(app.shell.currentWidget);
}

export default {
  id: "coda-mini-slides:plugin",
  autoStart: true,
  activate(app) {
    ignoreStoredLayout(app);
    start(app); // not awaited: JupyterLab waits for `activate` before it restores anything
  },
};
