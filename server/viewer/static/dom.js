// Builds elements. Strings only ever become text nodes, so no name can be markup.

export const find = (selector) => document.querySelector(selector);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const count = (number) => number.toLocaleString("en");
