export const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes. Nothing on this page is built from markup. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function setBadge(node, text, tone = "") {
  node.textContent = text;
  node.dataset.tone = tone;
  return node;
}

export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
