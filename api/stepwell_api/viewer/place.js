// The reader's place in a view: what is open, and how far each list is drawn. It is kept with the
// entry of the browser's history, so Back returns to it.

import { afterDraw, h, keyed } from "./dom.js";

const MOST_ENTRIES = 30;
const entries = new Map();
let memory = new Map();

/** What is kept for the present entry of the history. */
export function historyEntry() {
  if (!history.state?.id) history.replaceState({ id: Math.random() }, "");
  const { id } = history.state;
  if (!entries.has(id)) entries.set(id, {});
  if (entries.size > MOST_ENTRIES) entries.delete([...entries.keys()].find((each) => each !== id));
  return entries.get(id);
}

/** Chooses the view whose place `recall` gives. */
export const enter = (viewMemory) => (memory = viewMemory);

/** The state that the view on the page keeps under `id`. For use while describing it, and in listeners. */
export function recall(id, initial = {}) {
  if (!memory.has(id)) memory.set(id, initial);
  return memory.get(id);
}

export const reveal = (id) => (recall(id).open = true);

/** A `details` element whose content is described only while it is open. */
export function disclosure(id, selector, summary, content, openAtFirst = false) {
  const state = recall(id, { open: openAtFirst });
  const ontoggle = (event) => (state.open = event.target.open);
  return h(`details${selector}`, { open: state.open, ontoggle }, h("summary", summary), state.open && content());
}

/**
 * Describes `size` items, with buttons for those before and after. The part that is drawn keeps to
 * its items, by `key`, as others come and go. It moves to the item whose key is `around` when that
 * changes. With `fromEnd` it begins with the last items, and takes in all that follow.
 */
export function batched(id, items, describe, { size = 100, key = (_, index) => index, around, fromEnd } = {}) {
  const indexOf = (wanted) => (wanted === undefined ? -1 : items.findIndex((item, n) => key(item, n) === wanted));
  const state = recall(id, { start: fromEnd ? Math.max(items.length - size, 0) : 0, length: size });
  const [first, last] = [indexOf(state.first), indexOf(state.last)];
  if (first >= 0) state.start = first;
  if (state.start >= items.length) state.start = Math.max(items.length - size, 0);
  // Items that arrive in between lengthen it, but a flood of them does not.
  if (last - state.start < state.length + size) state.length = Math.max(state.length, last + 1 - state.start);
  const target = around === state.around ? -1 : indexOf(around);
  if (target >= 0 && (target < state.start || target >= state.start + state.length)) {
    Object.assign(state, { start: target - (target % size), length: size });
  }
  const { start } = state;
  const end = fromEnd ? items.length : Math.min(start + state.length, items.length);
  const keyAt = (index) => (index in items ? key(items[index], index) : undefined);
  Object.assign(state, { around, first: start ? keyAt(start) : undefined, last: keyAt(end - 1) });

  const more = (label, grow, side) => {
    const onclick = ({ currentTarget: button }) => {
      const neighbour = button[side];
      const top = neighbour.getBoundingClientRect().top;
      grow();
      afterDraw(() => {
        scrollBy(0, neighbour.getBoundingClientRect().top - top);
        if (button.isConnected) return;
        const controls = "a, summary";
        (neighbour.matches(controls) ? neighbour : neighbour.querySelector(controls))?.focus({ preventScroll: true });
      });
    };
    return h("button.more", { onclick }, label);
  };
  const earlier = () => Object.assign(state, { first: undefined, start: Math.max(start - size, 0), length: state.length + size });
  return [
    start > 0 && more(`Show earlier (${start.toLocaleString()} above)`, earlier, "nextElementSibling"),
    items.slice(start, end).map((item, n) => keyed(key(item, start + n), describe(item, start + n))),
    end < items.length &&
      more(`Show more (${(items.length - end).toLocaleString()} left)`, () => (state.length += size), "previousElementSibling"),
  ];
}

export const hasSelection = (element) => !getSelection().isCollapsed && getSelection().containsNode(element, true);
