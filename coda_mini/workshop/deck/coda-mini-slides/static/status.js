// What a deck says about itself: a few words for the foot of the slide, and a sentence when something has gone wrong.
import { errorOf } from "./runner.js";
import { isShown, stepAt } from "./steps.js";

function placeOf(cell, notebook, steps) {
  const { slide } = steps[stepAt(steps, notebook.widgets.indexOf(cell))];
  return isShown(cell) ? `slide ${slide}` : `a hidden cell after slide ${slide}`;
}

// `state` is always shown. `fault` is empty when all is well.
export function runStatus(runner, steps) {
  const { notebook, running, failed } = runner;
  if (runner.kernelEnding) {
    const fault = `The kernel ${runner.kernelEnding}. The slides keep their outputs. Press R to run them again.`;
    return { state: `kernel ${runner.kernelEnding}`, fault };
  }
  if (runner.isDisconnected) {
    const fault = "The server does not answer, so no cell can run. The slides keep their outputs.";
    return { state: "no server", fault };
  }
  if (runner.busy) return { state: running ? `running ${placeOf(running, notebook, steps)}…` : "running…", fault: "" };
  const error = failed && !failed.isDisposed && errorOf(failed);
  if (error) {
    const place = placeOf(failed, notebook, steps);
    const cause = [error.ename, error.evalue].filter(Boolean).join(": ");
    return { state: `stopped at ${place}`, fault: `Stopped at ${place}. Later slides keep their outputs. ${cause}` };
  }
  if (!runner.ran.size) return { state: "stored outputs", fault: "" };
  return { state: runner.cells.every((cell) => runner.ran.has(cell)) ? "live" : "partly run: R runs all", fault: "" };
}

export function saveStatus(autosave) {
  if (autosave.failure && autosave.hasUnsavedEdit) {
    return { state: "edit not saved", fault: `Your edit is not saved yet: ${autosave.failure}. Keep this tab open.` };
  }
  if (autosave.copyPath) {
    const fault = `Something else changed this notebook's file, so your edit is saved in ${autosave.copyPath}.`;
    return { state: "edit saved in a copy", fault };
  }
  if (autosave.hasUnsavedEdit) return { state: "saving…", fault: "" };
  return { state: autosave.hasSaved ? "edit saved" : "", fault: "" };
}
