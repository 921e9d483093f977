// Building elements. A string always becomes a text node, so no data is ever parsed as markup.

/** `h("a.button", {href}, "text")`. The attributes are optional; `on…` ones are listeners. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(present));
  return element;
}

const present = (value) => value !== null && value !== undefined && value !== false;

/** Replaces the children. Focus stays on its link or control, if the new ones have it too. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && identity(document.activeElement);
  element.replaceChildren(...children.flat(Infinity).filter(present));
  if (!focused) return;
  const controls = [...element.querySelectorAll("a, button, input, select, summary")];
  controls.find((each) => identity(each) === focused)?.focus({ preventScroll: true });
}

const identity = (control) =>
  control.getAttribute("href") ?? control.getAttribute("name") ?? control.textContent;

const reached = new WeakMap();

/**
 * Draws `size` items, those near the index `around`, with buttons for the ones before and after.
 * Drawn again in the same container, a list goes as far as the reader had taken it.
 */
export function batched(container, items, draw, { size = 100, around = 0 } = {}) {
  let start = Math.floor(Math.max(around, 0) / size) * size;
  let end = Math.min(Math.max(start + size, reached.get(container) ?? 0), items.length);
  const drawn = (from, to) => items.slice(from, to).map((item, n) => draw(item, from + n));
  const grow = (button, place, added) => {
    button[place](...added);
    label();
    if (button.hidden) added[0].querySelector("a, summary")?.focus();
  };
  const earlier = h("button.more", {
    onclick: () => grow(earlier, "after", drawn(start - size, (start -= size) + size)),
  });
  const later = h("button.more", {
    onclick: () => grow(later, "before", drawn(end, (end = Math.min(end + size, items.length)))),
  });
  function label() {
    reached.set(container, end);
    earlier.hidden = start === 0;
    later.hidden = end === items.length;
    earlier.textContent = earlier.hidden ? "" : `Show earlier (${start.toLocaleString()} above)`;
    later.textContent = later.hidden ? "" : `Show more (${(items.length - end).toLocaleString()} left)`;
  }
  label();
  fill(container, earlier, drawn(start, end), later);
  return container;
}

/** A `details` element whose content is made when it is first opened. */
export function disclosure(selector, summary, content, open = false) {
  const details = h(`details${selector}`, { open }, h("summary", summary));
  const draw = () => details.open && details.children.length === 1 && details.append(content());
  details.addEventListener("toggle", draw);
  draw();
  return details;
}
