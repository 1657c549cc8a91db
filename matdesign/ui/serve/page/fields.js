// Form fields for the mix inputs and the limits, and their validation messages.

import {createElement, getById} from "./elements.js";

const inputEntries = new Map();  // input name -> {control, messageElement, slider, lockCheckbox}
const limitEntries = {require: [], constraints: [], confidence: []};  // arrays of {control, messageElement}
const LIMIT_PLACEHOLDERS = {require: "add one, such as: strength >= 30", constraints: "add one on the inputs"};
let nextMessageId = 0;

// Pair `control` with a new message element, linked by aria-describedby.
function createEntry(control) {
  const messageElement = createElement("p", {class: "message", id: `message-${nextMessageId++}`});
  control.setAttribute("aria-describedby", messageElement.id);
  return {control, messageElement};
}

function createTextInput(attributes) {
  return createElement("input", {type: "text", autocomplete: "off", spellcheck: "false", ...attributes});
}

// Append the row for `field`: a select or a text input with a slider, a lock checkbox, and a message.
export function addInputField(field, index, {onChange, onPaste, onLockChange}) {
  const id = `input-${index}`;
  const control = field.categories
    ? createElement("select", {id}, ...field.categories.map(category => createElement("option", {value: category}, category)))
    : createTextInput({id, inputmode: "decimal", title: `Tested from ${field.tested}`});
  const sliderAttributes = {type: "range", min: field.low, max: field.high, step: field.step, "aria-label": `Slide ${field.name}`};
  const slider = field.categories ? null : createElement("input", sliderAttributes);
  const lockCheckbox = createElement("input", {type: "checkbox", "aria-label": `Lock ${field.name}`});
  lockCheckbox.checked = field.is_locked;
  lockCheckbox.disabled = !field.can_be_locked;
  const entry = {...createEntry(control), slider, lockCheckbox};
  inputEntries.set(field.name, entry);

  control.addEventListener("input", () => {
    syncSlider(entry);
    onChange(field.name);
  });
  control.addEventListener("paste", event => {
    const text = event.clipboardData.getData("text");
    if (!/[\t\n;]|,.*,|\d +\d.* \d/.test(text.trim())) return;  // a single value uses the browser's default paste
    event.preventDefault();
    onPaste(text, field.name);
  });
  slider?.addEventListener("input", () => {
    control.value = slider.value;
    onChange(field.name);
  });
  lockCheckbox.addEventListener("change", onLockChange);
  const children = [
    createElement("label", {for: id}, field.label), control, slider ?? [], createElement("label", {class: "lock"}, lockCheckbox, "lock"),
  ];
  getById("fields").append(createElement("div", {class: "field"}, ...children.flat(), entry.messageElement));
}

// Copy the value of `control` to `slider` if it is a finite number.
function syncSlider({control, slider}) {
  if (slider && control.value.trim() && Number.isFinite(Number(control.value))) slider.value = control.value;
}

// Append a field of `kind` "require" or "constraints". Editing the last field appends an empty one.
export function addLimitField(kind, text, onChange) {
  const entries = limitEntries[kind];
  const ariaLabel = `${kind === "require" ? "Requirement" : "Constraint"} ${entries.length + 1}`;
  const entry = createEntry(createTextInput({"aria-label": ariaLabel, placeholder: LIMIT_PLACEHOLDERS[kind]}));
  entry.control.value = text;
  entries.push(entry);
  entry.control.addEventListener("input", () => {
    if (entry === entries.at(-1)) addLimitField(kind, "", onChange);
    onChange();
  });
  getById(kind).append(createElement("div", {class: "limit"}, entry.control, entry.messageElement));
}

export function addConfidenceField(text, onChange) {
  const entry = createEntry(createTextInput({inputmode: "decimal"}));
  entry.control.value = text;
  entry.control.addEventListener("input", onChange);
  limitEntries.confidence.push(entry);
  getById("confidence").append(createElement("label", {}, "Confidence, % ", entry.control), entry.messageElement);
}

// Write `mix` (input name -> string) to the fields without firing events. Categories match case-insensitively.
export function setMix(mix) {
  for (const [name, text] of Object.entries(mix)) {
    const entry = inputEntries.get(name);
    const matchingOption = [...entry.control.options ?? []].find(option => option.value.toLowerCase() === text.toLowerCase());
    entry.control.value = matchingOption?.value ?? text;
    syncSlider(entry);
  }
}

// Return the unparsed value of each input field, keyed by input name.
export const getMix = () => Object.fromEntries([...inputEntries].map(([name, {control}]) => [name, control.value]));
export const getLockedInputNames = () => [...inputEntries].filter(([, {lockCheckbox}]) => lockCheckbox.checked).map(([name]) => name);

// Return the unparsed requirements, constraints and confidence, including empty fields.
export function getLimits() {
  const getValues = kind => limitEntries[kind].map(({control}) => control.value);
  return {require: getValues("require"), constraints: getValues("constraints"), confidence: getValues("confidence")[0]};
}

// `errors` and `notes` are keyed by input name or "limits.<kind>.<index>". An error blocks the prediction; a note does not.
export function showFieldMessages(errors, notes) {
  const keyedLimitEntries = Object.entries(limitEntries).flatMap(([kind, entries]) =>
    entries.map((entry, index) => [`limits.${kind}.${index}`, entry]));
  const [errorsByKey, notesByKey] = [errors, notes].map(messages => new Map(Object.entries(messages)));
  for (const [key, {control, messageElement}] of [...inputEntries, ...keyedLimitEntries]) {
    messageElement.textContent = errorsByKey.get(key) ?? notesByKey.get(key) ?? "";
    messageElement.classList.toggle("error", errorsByKey.has(key));
    control.setAttribute("aria-invalid", errorsByKey.has(key));
  }
}
