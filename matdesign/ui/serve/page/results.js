// Rendering of server responses. All numbers are computed and formatted by the server.

import {createProfilePanels} from "./curves.js";
import {createButton, createElement, createTable, createWarningItems, getById} from "./elements.js";

// Show `text` in the status banner, styled as a warning unless `isAcceptable`.
export function showHeadline(text, isAcceptable) {
  getById("headline").textContent = text;
  getById("headline").className = isAcceptable ? "good" : "caution";
}

// Return the expected value of `output`, with a suffix if it is extrapolated.
const formatPrediction = output => output.is_extrapolated ? `${output.expected} (a guess)` : output.expected;

// Return a message that compares a total's `value` with its `target`.
function formatTotal({label, value, wanted: target, holds: isSatisfied}) {
  if (!isSatisfied) return `${label} is ${value}, and should be ${target}.`;
  return value.split(" ")[0] === target ? `${label} is ${value}.` : `${label} is ${value}, near enough to ${target}.`;
}

// Render the /view response. `onUse` receives the tested mix whose "Use" button is clicked.
export function showView(view, fields, onUse) {
  showHeadline(view.headline, view.is_sound);
  getById("prediction-warnings").replaceChildren(...createWarningItems(view.cautions));
  const outputRows = view.outputs.map(output => [output.name, formatPrediction(output), output.interval]);
  getById("outputs").replaceChildren(createTable(["output", "expected", "90 % of specimens"], outputRows));
  const probabilityRows = view.chances.map(requirement => [requirement.label, requirement.chance]);
  getById("probabilities").replaceChildren(probabilityRows.length ? createTable(["requirement", "chance"], probabilityRows) : "");
  getById("breaks").replaceChildren(...createWarningItems(view.breaks.map(constraint => `It breaks ${constraint}`)));
  getById("totals").replaceChildren(...view.totals.map(total => createElement("li", {class: total.holds ? "good" : "caution"},
    formatTotal(total))));
  getById("balance").hidden = !view.totals.length;
  getById("curves").replaceChildren(...createProfilePanels(view.profile));
  showNearestMixes(view, fields, onUse);
}

// Replace the children of element `id`. If one of its buttons had focus, focus the new button at the same index.
function replaceContentPreservingFocus(id, content) {
  const getButtons = () => [...getById(id).querySelectorAll("button")];
  const focusedIndex = getButtons().indexOf(document.activeElement);
  getById(id).replaceChildren(content);
  if (focusedIndex >= 0) (getButtons()[focusedIndex] ?? getButtons().at(-1) ?? getById("pin")).focus({preventScroll: true});
}

// Render the nearest tested mixes, one per column, with their inputs and measured outputs.
function showNearestMixes({nearest: neighbors, measured: outputLabels}, fields, onUse) {
  replaceContentPreservingFocus("nearest", createTable(["line in the table", ...neighbors.map(neighbor => neighbor.place)], [
    ...fields.map(field => [field.label, ...neighbors.map(neighbor => neighbor.mix[field.name])]),
    ...outputLabels.map((label, index) => [label, ...neighbors.map(neighbor => neighbor.results[index])]),
    ["", ...neighbors.map(neighbor => createButton("Use", `Use the mix on line ${neighbor.place}`, () => onUse(neighbor.mix)))],
  ]));
}

// Render one column per pinned mix. `pinnedMixes` (a Map) and `views` (an object) are keyed by mix name.
export function showPinnedMixes(pinnedMixes, views, fields, {onUse, onRemove}) {
  const mixNames = [...pinnedMixes.keys()];
  getById("pinned").hidden = !mixNames.length;
  if (!mixNames.length) return replaceContentPreservingFocus("pins", "");
  // Return `label` followed by getCell(view, name) for each pinned mix.
  const buildRow = (label, getCell) => [label, ...mixNames.map(name => getCell(views[name], name))];
  // Append the interval to the prediction only if the interval is numeric.
  const formatPredictionWithInterval = output =>
    /\d/.test(output.interval) ? `${formatPrediction(output)}, ${output.interval}` : formatPrediction(output);
  replaceContentPreservingFocus("pins", createTable(["", ...mixNames], [
    ...fields.map(field => buildRow(field.label, (view, name) => pinnedMixes.get(name)[field.name])),
    ...views[mixNames[0]].outputs.map(({name}, index) => buildRow(name, view => formatPredictionWithInterval(view.outputs[index]))),
    ...views[mixNames[0]].chances.map(({label}, index) => buildRow(label, view => view.chances[index].chance)),
    buildRow("standing", view => [view.headline, ...view.breaks.map(constraint => ` It breaks ${constraint}.`)]),
    buildRow("", (view, name) => [
      createButton("Use", `Use ${name}`, () => onUse(pinnedMixes.get(name))),
      createButton("Remove", `Remove ${name}`, () => onRemove(name)),
    ]),
  ]));
}

// Render the verdict and the warnings of the /best response.
export function showSearchResult({headline, verdict, is_good: isAcceptable, doubts: warnings}) {
  const summary = createElement("p", {class: isAcceptable ? "good" : "caution"}, `${headline} ${verdict}`);
  getById("best").replaceChildren(summary, createElement("ul", {}, ...createWarningItems(warnings)));
}
