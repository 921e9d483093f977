// How every view reaches the page. A view is a function that describes it with `h`; after any
// change of state, `redraw` calls that again and edits only what differs. An element that stays
// keeps its scroll position, selection and focus. A string always becomes a text node, so no data
// is ever parsed as markup.

class Description {
  constructor(fields) {
    Object.assign(this, fields);
  }
}

/**
 * `h("a.button", {href}, "text")`. Attributes are optional. `on…` ones are listeners, after which
 * the page is redrawn; `onmount` gets the element once it is in the page; `style` is an object.
 */
export function h(type, ...children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return new Description({ type, attributes, children });
}

/** Siblings are told apart by their place in the code. Give a key to each item of a list that can change. */
export const keyed = (key, description) => Object.assign(description, { key });

/**
 * A part with state of its own. `setup(signal)` runs once and gives the function that describes it,
 * always as the same kind of element. The signal aborts when the part leaves the page.
 */
export function component(setup) {
  const type = Symbol();
  return (...given) => new Description({ type, setup, given });
}

const present = (value) => value !== null && value !== undefined && value !== false;

/** Brings `parent` from the parts that it had to those described, and gives the new parts. */
function updateChildren(parent, before, children) {
  const wanted = new Map();
  const collect = (list, prefix) =>
    list.forEach((child, index) => {
      if (Array.isArray(child)) collect(child, `${prefix}${index}.`);
      else if (present(child)) wanted.set(child.key === undefined ? prefix + index : `${prefix}=${child.key}`, child);
    });
  collect(children, "");
  for (const [key, part] of before) {
    if (wanted.has(key) && wanted.get(key).type === part.type) continue;
    before.delete(key);
    part.node.remove();
    dispose(part);
  }
  const parts = new Map();
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const part = update(before.get(key) ?? { type: child.type }, child, parent);
    if (part.node === next) next = next.nextSibling;
    else parent.insertBefore(part.node, next);
    parts.set(key, part);
  }
  return parts;
}

function update(part, description, parent) {
  if (!(description instanceof Description)) {
    part.node ??= document.createTextNode("");
    if (part.text !== description) updateText(part.node, `${(part.text = description)}`);
  } else if (description.setup) {
    part.lifetime ??= new AbortController();
    part.describe ??= description.setup(part.lifetime.signal);
    part.inner = update(part.inner ?? {}, part.describe(...description.given), parent);
    part.node = part.inner.node;
  } else {
    part.node ??= create(description, parent);
    updateAttributes(part, description.attributes);
    part.children = updateChildren(part.node, part.children ?? new Map(), description.children);
  }
  return part;
}

/** Replacing a node's text would undo a selection in it, so text that only grows is added to. */
function updateText(node, text) {
  const at = text.indexOf(node.data);
  if (at < 0) return void (node.data = text);
  node.appendData(text.slice(at + node.length));
  node.insertData(0, text.slice(0, at));
}

function create({ type, attributes }, parent) {
  const [tag, ...classes] = type.split(".");
  const element = document.createElementNS(tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, tag);
  if (classes.length) element.classList.add(...classes);
  if (attributes.onmount) afterDraw(() => attributes.onmount(element));
  return element;
}

const PROPERTIES = new Set(["value", "selected"]);

/** Compares with the last description, not with the element, so what the reader has typed stays. */
function updateAttributes(part, attributes) {
  const { node, attributes: before = {} } = part;
  part.attributes = attributes;
  for (const name in { ...before, ...attributes }) {
    const value = attributes[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) {
      part.listener ??= (event) => {
        part.attributes[`on${event.type}`]?.(event);
        redraw();
      };
      node.addEventListener(name.slice(2), part.listener);
    } else if (name === "style") for (const key in value) node.style.setProperty(key, value[key]);
    else if (PROPERTIES.has(name)) node[name] = value ?? "";
    else if (present(value)) node.setAttribute(name, value === true ? "" : value);
    else node.removeAttribute(name);
  }
}

function dispose(part) {
  part.lifetime?.abort();
  if (part.inner) dispose(part.inner);
  part.children?.forEach(dispose);
}

let drawPage;
let frame = null;
let holding = null;
const callbacks = [];

/** Makes `describe` the content of `root`. */
export function mount(root, describe) {
  let parts = new Map();
  root.replaceChildren();
  drawPage = () => (parts = updateChildren(root, parts, [describe()]));
  // A click is lost if its target moves between the press and the release.
  addEventListener("pointerdown", () => hold(5000), true);
  for (const type of ["pointerup", "pointercancel", "change"]) addEventListener(type, () => hold(40), true);
  drawPage();
}

export function redraw() {
  frame ??= requestAnimationFrame(() => {
    frame = null;
    if (holding) return;
    drawPage();
    while (callbacks.length) callbacks.shift()();
  });
}

/** For what needs the new elements, such as scrolling to one. Call it while describing, or with `redraw`. */
export const afterDraw = (callback) => void callbacks.push(callback);

function hold(ms) {
  clearTimeout(holding);
  holding = setTimeout(() => {
    holding = null;
    redraw();
  }, ms);
}
