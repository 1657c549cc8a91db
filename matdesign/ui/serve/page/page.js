// Entry point: page state, server requests and event handlers.

import {createElement, getById} from "./elements.js";
import {
  addConfidenceField, addInputField, addLimitField, getLimits, getLockedInputNames, getMix, setMix, showFieldMessages,
} from "./fields.js";
import {showHeadline, showPinnedMixes, showSearchResult, showView} from "./results.js";

const MAX_PINNED_MIXES = 24;
const pageConfig = await (await fetch("setup")).json();
const pinnedMixes = new Map();  // mix name -> mix
let lastPinNumber = 0, lastChangedInput = null, changeCount = 0, isUpdating = false, arePinnedViewsStale = false;

// A failed request. `fieldErrors` maps field keys to messages, and is empty if the error concerns no field.
class RequestError extends Error {
  constructor({error: message, fields: fieldErrors}) {
    super(message);
    this.fieldErrors = fieldErrors;
  }
}

// POST `body` as JSON and return the Response. Throws RequestError on a network failure or a non-2xx status.
async function postRequest(path, body) {
  const createRequestError = message => new RequestError({error: message, fields: {}});
  const response = await fetch(path, {method: "POST", body: JSON.stringify(body)}).catch(() => {
    throw createRequestError("The server does not answer. Start `matdesign serve` again.");
  });
  if (response.ok) return response;
  throw await response.json().then(
    errorBody => new RequestError(errorBody), () => createRequestError(`The server could not answer (${response.status}).`));
}

// POST `body` to `path` and return the parsed JSON response.
const fetchJson = async (path, body) => (await postRequest(path, body)).json();
// Return the selected model and the limits, which the other request bodies extend.
const buildBaseRequest = () => ({model: getById("model").value, ...getLimits()});
const buildMixRequest = () => ({...buildBaseRequest(), mix: getMix(), locked: getLockedInputNames(), last: lastChangedInput});
const buildPinnedMixesRequest = () => ({...buildBaseRequest(), mixes: Object.fromEntries(pinnedMixes)});

// Show `text` in the status line below the mix fields.
function showMixMessage(text, isError = false) {
  getById("mix-message").textContent = text;
  getById("mix-message").classList.toggle("error", isError);
}

// Refresh the view with at most one request in flight. Changes made during a request are coalesced into the next one.
async function scheduleRefresh() {
  changeCount++;
  if (isUpdating) return;
  isUpdating = true;
  document.body.setAttribute("aria-busy", "true");
  for (let renderedChangeCount; renderedChangeCount !== changeCount;) {
    renderedChangeCount = changeCount;
    await refreshView();
  }
  isUpdating = false;
  document.body.setAttribute("aria-busy", "false");
}

// Fetch and render the prediction for the current field values, or show the request's errors.
async function refreshView() {
  try {
    const view = await fetchJson("view", buildMixRequest());
    showFieldMessages({}, view.field_notes);
    showView(view, pageConfig.fields, loadMix);
    document.body.classList.remove("stale");
    if (arePinnedViewsStale) await refreshPinnedMixes();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    // Hide the previous results, which no longer match the field values.
    document.body.classList.add("stale");
    showFieldMessages(error.fieldErrors, {});
    showHeadline(Object.keys(error.fieldErrors).length ? "Correct the marked fields to see a prediction." : error.message, false);
  }
}

// Fetch and render the predictions for the pinned mixes under the current model and limits.
async function refreshPinnedMixes() {
  arePinnedViewsStale = false;
  const requestedMixes = new Map(pinnedMixes);
  const views = requestedMixes.size ? await fetchJson("pinned", buildPinnedMixesRequest()) : {};
  showPinnedMixes(requestedMixes, views, pageConfig.fields, {onUse: loadMix, onRemove: unpinMix});
}

// Record `inputName` as the last changed input, clear the status line and the search result, and refresh the view.
function handleMixChange(inputName = null) {
  lastChangedInput = inputName;
  showMixMessage("");
  getById("best").replaceChildren();
  scheduleRefresh();
}

// Refresh the view and the pinned mixes after a limit or the model changes.
function handleLimitsChange() {
  arePinnedViewsStale = true;
  handleMixChange(lastChangedInput);
}

// Write `mix` to the fields and refresh the view.
function loadMix(mix) {
  setMix(mix);
  handleMixChange();
}

function unpinMix(name) {
  pinnedMixes.delete(name);
  refreshPinnedMixes().catch(error => showMixMessage(error.message, true));
}

// Wrap the async `action` so that a RequestError is reported through `showError`. Other errors are rethrown.
const catchRequestErrors = (action, showError = text => showMixMessage(text, true)) => (...args) => action(...args).catch(error => {
  if (!(error instanceof RequestError)) throw error;
  showError(Object.keys(error.fieldErrors).length ? "Correct the marked fields first." : error.message);
});

// Parse the clipboard `text` on the server and load the result. `inputName` is the field that received the paste.
const pasteMix = catchRequestErrors(async (text, inputName) => {
  const mix = await fetchJson("paste", {text, first: inputName});
  loadMix(mix);
  showMixMessage(`Pasted into ${Object.keys(mix).join(", ")}.`);
});

// Load the mix that the server adjusts to satisfy the totals, and list the inputs that changed.
const balanceMix = catchRequestErrors(async () => {
  const request = buildMixRequest(), mix = await fetchJson("balance", request);
  const changedFields = pageConfig.fields.filter(({name, categories}) => !categories && Number(mix[name]) !== Number(request.mix[name]));
  loadMix(mix);
  showMixMessage(changedFields.length ? `Moved ${changedFields.map(field => field.name).join(", ")}.` : "It is balanced already.");
});

// Validate the current mix on the server, then add it to `pinnedMixes`.
const pinMix = catchRequestErrors(async () => {
  if (pinnedMixes.size === MAX_PINNED_MIXES) return showMixMessage(`${MAX_PINNED_MIXES} mixes can be pinned. Remove one.`, true);
  const mix = getMix();
  await fetchJson("pinned", {...buildBaseRequest(), mixes: {mix}});
  pinnedMixes.set(`mix ${++lastPinNumber}`, mix);
  await refreshPinnedMixes();
  showMixMessage(`Pinned below as mix ${lastPinNumber}.`);
});

// Run the optimizer and load its mix. The result is discarded if a field changed during the request.
const findBestMix = catchRequestErrors(async () => {
  if (getById("search").ariaDisabled === "true") return;
  const initialChangeCount = changeCount;
  getById("search").ariaDisabled = "true";
  getById("best").replaceChildren("Searching…");
  const searchResult = await fetchJson("best", buildMixRequest()).finally(() => getById("search").ariaDisabled = "false");
  if (changeCount !== initialChangeCount) return getById("best").replaceChildren("The page changed during the search. Search again.");
  loadMix(searchResult.mix);
  showSearchResult(searchResult);
}, text => getById("best").replaceChildren(createElement("p", {class: "caution"}, text)));

// Download the batch sheets of the pinned mixes. `fileFormat` is "html" or "csv".
const downloadBatchSheets = catchRequestErrors(async fileFormat => {
  const objectUrl = URL.createObjectURL(await (await postRequest("sheets", {...buildPinnedMixesRequest(), form: fileFormat})).blob());
  createElement("a", {href: objectUrl, download: `${pageConfig.title}_batch.${fileFormat}`}).click();
  setTimeout(() => URL.revokeObjectURL(objectUrl), 60_000);
});

document.title = `${pageConfig.title} · matdesign`;
getById("title").textContent = pageConfig.title;
getById("warning").textContent = pageConfig.warning;
getById("warning").hidden = !pageConfig.warning;
getById("objective").textContent = `for ${pageConfig.objective}`;
getById("model").append(...pageConfig.models.map(name => createElement("option", {value: name}, name)));
getById("model").value = pageConfig.model;
pageConfig.fields.forEach((field, index) =>
  addInputField(field, index, {onChange: handleMixChange, onPaste: pasteMix, onLockChange: scheduleRefresh}));
for (const kind of ["require", "constraints"]) [...pageConfig[kind], ""].forEach(text => addLimitField(kind, text, handleLimitsChange));
addConfidenceField(pageConfig.confidence, handleLimitsChange);

getById("model").addEventListener("change", handleLimitsChange);
getById("balance").addEventListener("click", balanceMix);
getById("pin").addEventListener("click", pinMix);
getById("search").addEventListener("click", findBestMix);
getById("print").addEventListener("click", () => downloadBatchSheets("html"));
getById("csv").addEventListener("click", () => downloadBatchSheets("csv"));
loadMix(pageConfig.mix);
showMixMessage(pageConfig.origin);
