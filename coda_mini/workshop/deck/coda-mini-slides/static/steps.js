// A deck's steps, one for each press of a key, read from its cells' `slideshow` metadata.

export const slideshowOf = (cell) => cell.model.getMetadata("slideshow") ?? {};
export const isShown = (cell) => !["skip", "notes"].includes(slideshowOf(cell).slide_type);
export const isCode = (cell) => cell.model.type === "code";

function headingOf(cell) {
  if (isCode(cell)) return undefined;
  return cell.model.sharedModel.getSource().match(/^#+ (.*)/)?.[1].replace(/[`$]|\*\*/g, "");
}

// A cell with no slide type appears with the one before it. `first` and `last` are indices of cells.
export function stepsOf(notebook) {
  const steps = [];
  let [slide, title] = [0, ""];
  notebook.widgets.forEach((cell, index) => {
    if (!isShown(cell)) return;
    const { slide_type: type, notes } = slideshowOf(cell);
    if (type || !steps.length) {
      if (type !== "fragment" || !steps.length) slide += 1;
      title = headingOf(cell) ?? title;
      steps.push({ slide, title, notes, first: index });
    }
    steps.at(-1).last = index;
  });
  return steps.length ? steps : [{ slide: 1, title, first: 0, last: 0 }];
}

// The number of the step that a cell belongs to or, if it is left out, that it follows.
export const stepAt = (steps, index) => Math.max(0, steps.findLastIndex(({ first }) => first <= index));
