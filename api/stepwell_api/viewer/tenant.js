// The filter by tenant. `href` carries it from view to view.

import { h } from "./dom.js";
import { href } from "./parts.js";

/** The heading of a view that the filter applies to. */
export function filteredHeading({ path, query, access }, title) {
  const choose = (tenant) => href(path, { ...query, tenant, cursor: null });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = choose(event.target.elements.tenant.value.trim());
  }
  return h("header.heading.filtered", h("h1", title),
    !access.threadId && h("form.tenant", { onsubmit, "data-chosen": !!query.tenant },
      h("label.field", "Tenant", h("input", { name: "tenant", placeholder: "All", value: query.tenant, autocapitalize: "off", spellcheck: "false" })),
      h("button", "Apply"),
      query.tenant && h("a.button", { href: choose(null) }, "All tenants")));
}

export const tenantFact = ({ access }, { tenant }, list) =>
  tenant && ["Tenant", access.threadId ? tenant : h("a", { href: href(list, { tenant }) }, tenant)];

/** For a row of a list. It narrows the list to that tenant. */
export const tenantTag = ({ path, query }, { tenant }) =>
  tenant && h("a.tag.tenant-tag", { href: href(path, { ...query, tenant, cursor: null }), title: `Only the tenant ${tenant}` }, tenant);
