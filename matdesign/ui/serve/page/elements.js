// DOM helpers. Strings are appended only as text nodes, so user-supplied names are never parsed as HTML.

export const getById = id => document.getElementById(id);

// Set `attributes` on `node`, append `children`, and return `node`.
function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function createElement(tag, attributes = {}, ...children) {
  return populateNode(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function createButton(text, ariaLabel, onClick) {
  const button = createElement("button", {"aria-label": ariaLabel}, text);
  button.addEventListener("click", onClick);
  return button;
}

// The first cell of each of `rows` is its row header. The other cells are strings, elements, or arrays of them.
export function createTable(headers, rows) {
  const createRow = ([label, ...cells]) => createElement("tr", {},
    createElement("th", {scope: "row"}, label), ...cells.map(cell => createElement("td", {}, ...[cell].flat())));
  const headerRow = createElement("tr", {}, ...headers.map(header => createElement("th", {scope: "col"}, header)));
  return createElement("table", {}, createElement("thead", {}, headerRow), createElement("tbody", {}, ...rows.map(createRow)));
}

// Return one <li>, styled as a warning, for each of `messages`.
export function createWarningItems(messages) {
  return messages.map(message => createElement("li", {class: "caution"}, message));
}
