// Stacked bars over time. Only the bars are SVG, so that text keeps its size at any width.

import { component, h, keyed } from "./dom.js";

const COMPACT = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const format = (options) => new Intl.DateTimeFormat(undefined, options);
const TIME = format({ hour: "numeric", minute: "2-digit" });
const WEEKDAY = format({ weekday: "short", hour: "numeric", minute: "2-digit" });
const MOMENT = format({ month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const UTC_DAY = format({ month: "short", day: "numeric", timeZone: "UTC" });
const DAY = 86_400;
const TICKS = [0.125, 0.375, 0.625, 0.875];

/** A round number that is at least `most`, and whose half is whole. */
function ceiling(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((n) => n * unit).find((top) => top >= most && top % 2 === 0);
}

function stretch(start, seconds) {
  const from = Date.parse(start);
  if (seconds < DAY) return MOMENT.formatRange(from, from + seconds * 1000);
  return `${UTC_DAY.formatRange(from, from + seconds * 1000 - 1)} UTC`;
}

/**
 * `series` lists each one's key in a bucket, its name and its colour. `summary` is a label and a
 * function of a key, for the figures that are shown while no bucket is chosen.
 */
export const plot = component(() => {
  let chosen = null; // A bucket's start, so that the choice stays with it as time moves on.
  return ({ title, unit, series, nothing, summary: [label, figure] }, { buckets, bucketSeconds }) => {
    const last = buckets.length - 1;
    const most = Math.max(...buckets.map((bucket) => series.reduce((sum, [key]) => sum + bucket[key], 0)));
    const top = ceiling(most);
    const index = buckets.findIndex(({ start }) => start === chosen);
    const choose = (n) => (chosen = buckets[Math.max(0, Math.min(n, last))].start);
    const name = (n) => stretch(buckets[n].start, bucketSeconds) + (n === last ? ", so far" : "");
    const read = index < 0 ? last : index;

    function point({ clientX, currentTarget }) {
      const { left, width } = currentTarget.getBoundingClientRect();
      choose(Math.floor(((clientX - left) / width) * buckets.length));
    }
    function onkeydown(event) {
      const to = { ArrowLeft: read - 1, ArrowDown: read - 1, ArrowRight: read + 1, ArrowUp: read + 1, Home: 0, End: last }[event.key];
      if (to === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      choose(to);
    }
    const control = {
      role: "slider",
      tabindex: 0,
      "aria-label": `${title}, ${unit}`,
      "aria-valuemin": 0,
      "aria-valuemax": last,
      "aria-valuenow": read,
      "aria-valuetext": `${name(read)}: ${series.map(([key, text]) => `${text} ${buckets[read][key].toLocaleString()}`).join(", ")}`,
      onkeydown,
      onpointermove: point,
      onpointerdown: point,
      onpointerleave: (event) => event.pointerType === "touch" || (chosen = null),
      onfocus: () => index >= 0 || chosen || choose(last),
      onblur: () => (chosen = null),
    };
    const ticks = bucketSeconds >= DAY ? UTC_DAY : bucketSeconds * last > DAY ? WEEKDAY : TIME;
    const tick = (n) => h("span", { style: { left: `${(100 * n) / buckets.length}%` } }, ticks.format(Date.parse(buckets[n].start)));
    return h("figure.card.plot", { "aria-label": title },
      h("figcaption", h("h2", title), h("span.muted", unit)),
      h("dl.legend", series.map(([key, text, tone]) =>
        h("div", { style: { "--tone": `var(--${tone})` } }, h("dt", text), h("dd.number", (index < 0 ? figure(key) : buckets[index][key]).toLocaleString())))),
      h("p.muted.reading", index < 0 ? label : name(index)),
      h("div.axes",
        h("div.y", { "aria-hidden": "true" }, [top, top / 2, 0].map((n) => h("span", most || !n ? COMPACT.format(n) : ""))),
        h("div.bars", control, bars(buckets, series, top, index), !most && h("p.muted", nothing)),
        h("div.x", { "aria-hidden": "true" }, TICKS.map((share) => tick(Math.floor(share * buckets.length))))));
  };
});

function bars(buckets, series, top, chosen) {
  function stack(bucket, x) {
    let y = 100;
    return keyed(bucket.start, h("g", series.map(([key, , tone]) => {
      // One failure beside a peak of thousands is still to be seen.
      const height = Math.max((100 * bucket[key]) / top, 1);
      return bucket[key] > 0 && h("rect", { x: x + 0.12, width: 0.76, y: (y -= height), height, style: { fill: `var(--${tone})` } });
    })));
  }
  return h("svg", { viewBox: `0 0 ${buckets.length} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
    chosen >= 0 && h("rect.chosen", { x: chosen, width: 1, y: 0, height: 100 }),
    h("path", { d: [0, 50, 100].map((y) => `M0 ${y}H${buckets.length}`).join("") }),
    buckets.map(stack));
}
