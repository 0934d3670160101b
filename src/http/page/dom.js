/** DOM helpers. Strings always become text nodes, never markup. */

/**
 * @param {string} selector
 * @param {ParentNode} within
 */
export function find(selector, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * Sets the children of `parent`. Unchanged nodes are kept, so that selected text stays selected
 * and screen readers do not repeat it.
 * @param {Node} parent
 * @param {(Node | string)[]} children
 */
export function show(parent, ...children) {
  const wanted = [...make("div", "", ...children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  wanted.forEach((child, index) => {
    const shown = parent.childNodes[index];
    if (!shown) parent.appendChild(child);
    else if (!shown.cloneNode().isEqualNode(child.cloneNode())) shown.replaceWith(child);
    else if (!shown.isEqualNode(child)) show(shown, ...child.childNodes);
  });
}

/**
 * Lets a dotted name wrap at its dots.
 * @param {string} text
 * @param {string} style
 */
function breakable(text, style) {
  if (style !== "code") return [text];
  return text.split(/(?<=\.)/).flatMap((part) => [part, make("wbr", "")]);
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[title: string, className: string, text: (row: Row) => string][]} columns
 */
export function table(rows, columns) {
  const titles = columns.map(([title, style]) =>
    make("th", style === "number" ? style : "", title),
  );
  const lines = rows.map((row) =>
    make(
      "tr",
      "",
      ...columns.map(([title, style, text]) => {
        const cell = make("td", style, ...breakable(text(row), style));
        cell.dataset.title = title;
        return cell;
      }),
    ),
  );
  return make(
    "table",
    "",
    make("thead", "", make("tr", "", ...titles)),
    make("tbody", "", ...lines),
  );
}

/** @param {string} text */
export function note(text) {
  return make("p", "note", text);
}

/** @param {string} text */
export function problem(text) {
  return make("p", "problem", text);
}
