// Makes the page's elements. Users' text enters them only as text nodes and attributes' values.

export function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

export function make(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

export function makeShape(tag, attributes, ...children) {
  return fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function replaceContent(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
}

export function toPercent(share) {
  return `${(100 * share).toFixed(2)}%`;
}
