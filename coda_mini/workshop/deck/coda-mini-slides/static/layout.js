// What slides.css cannot work out by itself: a slide's scale, its title, and which lines and cells to mark.
import { errorOf } from "./runner.js";
import { isCode } from "./steps.js";

// Text and figures are scaled by the first of these that fits. Past the last, a slide scrolls.
const FITS = Array.from({ length: 15 }, (_, step) => (140 - 5 * step) / 100);
const SMALLEST_READABLE_FIT = 0.9;
const NEW_LINE = /# new\b/;

const newLineStyle = document.head.appendChild(document.createElement("style"));

// The editor undoes any change to its lines, so they are picked out by a style sheet.
function markNewLines(cells) {
  const selectors = cells.flatMap(({ model, node }) => {
    node.dataset.cellId = model.id;
    const cell = `.jp-Deck [data-cell-id="${CSS.escape(model.id)}"]`;
    const lines = model.sharedModel.getSource().split("\n");
    return lines.flatMap((line, index) => (NEW_LINE.test(line) ? `${cell} .cm-line:nth-child(${index + 1})` : []));
  });
  const rule = selectors.length ? `${selectors.join()} { background: var(--new-line) }` : "";
  if (newLineStyle.textContent !== rule) newLineStyle.textContent = rule;
}

// Finds the largest scale that fits, by bisection, since each try lays the whole page out. Returns it.
function fit({ outerNode, viewportNode }) {
  const wide = ".cm-scroller, .jp-OutputArea-output, .jp-RenderedMarkdown, mjx-container[display]";
  const parts = [...viewportNode.querySelectorAll(`.jp-deck-mod-onscreen :is(${wide})`)];
  let [largest, smallest] = [0, FITS.length - 1];
  while (largest < smallest) {
    const middle = Math.floor((largest + smallest) / 2);
    document.body.style.setProperty("--fit", FITS[middle]);
    const tooWide = parts.some((part) => part.scrollWidth > part.clientWidth + 1);
    if (tooWide || viewportNode.offsetHeight > outerNode.clientHeight) largest = middle + 1;
    else smallest = middle;
  }
  document.body.style.setProperty("--fit", FITS[largest]);
  return FITS[largest];
}

export function layOut(notebook, cellsOnShow, sectionTitle) {
  document.body.style.setProperty("--screen", Math.min(innerWidth / 1280, innerHeight / 720));
  const codeCells = cellsOnShow.filter(isCode);
  for (const cell of codeCells) cell.toggleClass("coda-raised", Boolean(errorOf(cell)));
  markNewLines(codeCells);

  // A slide with no heading gets its section's, unless that would make it too small to read.
  const { dataset } = notebook.viewportNode;
  const hasHeading = cellsOnShow[0]?.node.querySelector(".jp-RenderedMarkdown > :is(h1, h2, h3):first-child");
  if (!hasHeading && sectionTitle) {
    dataset.title = sectionTitle;
    if (fit(notebook) >= SMALLEST_READABLE_FIT) return;
  }
  delete dataset.title;
  fit(notebook);
}
