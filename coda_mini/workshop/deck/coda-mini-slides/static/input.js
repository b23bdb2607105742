// The presenter's keys and clicks. In a notebook X cuts a cell, D D deletes it and a double click shows raw Markdown,
// so on a slide JupyterLab gets only the events that are let through here.

const TURNS = { ArrowRight: 1, ArrowDown: 1, " ": 1, PageDown: 1, ArrowLeft: -1, ArrowUp: -1, PageUp: -1 };
const MODIFIERS = ["Shift", "Control", "Alt", "AltGraph", "Meta"];
const WIDGET_KEYS = ["ArrowRight", "ArrowDown", "ArrowLeft", "ArrowUp", "Home", "End", "Enter", "Tab"];
const EDITOR_SHORTCUTS = ["z", "y", "/"]; // with Ctrl: undo, redo and comment, which are JupyterLab's commands
const KEY_HELP = "Space: next · ←: back · N: notes · Ctrl+Enter: run this cell · R: run all";

const EDITOR = ".cm-editor";
const TEXT_FIELD = `${EDITOR}, textarea, select, input:not([type=checkbox], [type=radio])`;
const WIDGET = ".jupyter-widgets";
const OVERLAY = ".jp-Dialog, .jp-ModalCommandPalette";

const isFunctionKey = ({ key }) => /^F\d+$/.test(key);
const isShortcut = (event) => event.ctrlKey || event.metaKey || event.altKey || isFunctionKey(event);
const isControl = (event, ...keys) => (event.ctrlKey || event.metaKey) && keys.includes(event.key.toLowerCase());

// From an editor's first or last line, these keys would move into the next cell, and so off the slide.
function leavesEditor({ key, target }, editor) {
  if (!target.closest(EDITOR) || target.closest(".jp-mod-completer-active")) return false;
  const { line } = editor.getCursorPosition();
  return (key === "ArrowUp" && line === 0) || (key === "ArrowDown" && line === editor.lineCount - 1);
}

// A text field or a widget keeps the keys that it uses, but never the two that a clicker sends.
function belongsToTarget({ key, target }) {
  if (key === "PageDown" || key === "PageUp") return false;
  if (target.closest(TEXT_FIELD)) return key !== "Escape" || Boolean(target.closest(".jp-mod-completer-active"));
  if (key === " ") return Boolean(target.closest(`${WIDGET} input`));
  return WIDGET_KEYS.includes(key) && Boolean(target.closest(WIDGET));
}

function isForJupyterLab(event) {
  const savesOrOpensPalette = isControl(event, "s") || (event.shiftKey && isControl(event, "c"));
  const edits = !isShortcut(event) || isControl(event, ...EDITOR_SHORTCUTS);
  return savesOrOpensPalette || (edits && Boolean(event.target.closest(TEXT_FIELD)));
}

// What a key does to the show. Undefined for one that is left to an editor, a widget or the browser.
function actionFor(event, show) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key; // Caps Lock may be on
  if (key === "Enter" && (isShortcut(event) || event.shiftKey)) return () => show.runCell();
  if (leavesEditor(event, show.notebook.activeCell.editor)) return () => {};
  if (isShortcut(event) || MODIFIERS.includes(key) || belongsToTarget(event)) return undefined;
  if (key in TURNS) return () => show.turn(key === " " && event.shiftKey ? -1 : TURNS[key]);
  const actions = {
    Home: () => show.go(0),
    End: () => show.go(Infinity),
    Escape: () => show.escape(),
    n: () => show.openNotes(),
    r: () => show.runAll(),
    i: show.runner.busy ? () => show.interrupt() : undefined,
  };
  const name = key.length === 1 ? key.toUpperCase() : key;
  return actions[key] ?? (() => show.tell(`${name} does nothing here. ${KEY_HELP}`));
}

export function pressKey(event, show) {
  const action = event.key && !event.target.closest(OVERLAY) && actionFor(event, show);
  if (!action) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}

// `currentShow` gives the show that is on the screen, if there is one.
export function listenToPresenter(currentShow) {
  const listen = (node, type, capture, handle) =>
    node.addEventListener(type, (event) => currentShow() && handle(event, currentShow()), capture);

  listen(window, "keydown", true, pressKey);
  // By the time that a key reaches the body, an editor or a widget has had it. JupyterLab listens on the document.
  listen(document.body, "keydown", false, (event) => {
    if (event.key && !event.target.closest(OVERLAY) && !isForJupyterLab(event)) event.stopPropagation();
  });

  // A click would make its cell the active one, which hides what was revealed after it.
  const leftAlone = { mousedown: `${EDITOR}, ${WIDGET}`, dblclick: `${EDITOR}, ${WIDGET}`, focusin: EDITOR };
  for (const [type, parts] of Object.entries(leftAlone)) {
    listen(window, type, true, (event, show) => {
      if (!show.panel.node.contains(event.target) || event.target.closest(parts)) return;
      event.stopPropagation();
      if (type === "dblclick" && event.target.closest(".jp-MarkdownCell")) {
        show.tell("To edit text, leave the slides: point at the bottom right corner, and click the middle button.");
      }
    });
  }
  listen(window, "contextmenu", true, (event) => event.stopPropagation()); // JupyterLab's menu has Delete Cell
}
