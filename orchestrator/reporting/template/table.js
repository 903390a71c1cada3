// Sortable tables. Only one page of rows is in the document, which keeps thousands of them quick.
const PAGE = 25;
const sorts = new Map([["points", { by: "on_front", sign: -1 }]]);

const naturally = new Intl.Collator("en", { numeric: true }).compare;

// Orders numbers by size, verdicts from the worst, and other text so that 2 comes before 10.
function compare(key, a, b) {
  if (typeof a !== "string") return a - b;
  const rank = (text) => data.verdicts.findIndex((verdict) => text.startsWith(verdict));
  return (key === "verdict" && rank(a) - rank(b)) || naturally(a, b);
}

// A column has the `key` that it sorts by, a `head`, a row's `text`, and a smaller line `below` it.
function column(key, more = {}) {
  return {
    key, head: key.replaceAll("_", " "), help: data.metrics[key]?.meaning.replaceAll("`", "") ?? "",
    text: (row) => shown(row[key]), below: (row) => interval(row, key), ...more,
  };
}

function cell(row, { head, text, below, long }) {
  const className = `${long ? "long" : ""} ${/^(recovered|matched)/.test(text(row)) ? "back" : ""}`;
  const made = element("td", { className }, text(row), element("small", {}, below(row)));
  made.dataset.head = head;
  return made;
}

// Separates cells by tabs. Text that a spreadsheet would run as a formula starts with an apostrophe.
function asText(rows, columns) {
  const safe = (text) => (isNaN(text) ? text.replace(/\s+/g, " ").replace(/^(?=[\s"]*[=+\-@])/, "'") : text);
  const filled = columns.map(({ below }) => rows.some((row) => below(row)));
  const line = (pair) => columns.flatMap((each, at) => pair(each).slice(0, 1 + filled[at])).map(safe).join("\t");
  const body = rows.map((row) => line(({ text, below }) => [text(row), below(row)]));
  return [line(({ head }) => [head, `${head} (more)`]), ...body].join("\n");
}

function table(id, rows, columns, options, page = 0) {
  const { empty, choose } = options;
  if (!rows.length) return $(id).replaceChildren(element("p", { className: "note" }, empty));
  const again = (to) => table(id, rows, columns, options, to);
  const { by, sign } = sorts.get(id) ?? {};
  const sorted = !by ? rows : rows.toSorted(({ [by]: a }, { [by]: b }) =>
    (a == null) - (b == null) || (a == null ? 0 : sign * compare(by, a, b)));
  const sort = (key) => {
    sorts.set(id, { by: key, sign: key === by ? -sign : rows.some((row) => typeof row[key] === "string") ? 1 : -1 });
    again(0);
  };
  const heads = columns.map(({ key, head, help }) => element(
    "th",
    key === by ? { ariaSort: sign > 0 ? "ascending" : "descending" } : {},
    element("button", { title: help, onclick: () => sort(key) }, head),
  ));
  const body = sorted.slice(page * PAGE, (page + 1) * PAGE).map((row) => element(
    "tr",
    choose ? {
      tabIndex: 0,
      onclick: () => choose(row),
      onkeydown: (event) => event.key === "Enter" && choose(row),
    } : {},
    ...columns.map((each) => cell(row, each)),
  ));
  const last = Math.ceil(rows.length / PAGE) - 1;
  const turn = (text, to) =>
    element("button", { disabled: to < 0 || to > last, onclick: () => again(to) }, text);
  const where = ` page ${page + 1} of ${last + 1}, ${rows.length} rows `;
  const pager = last ? [turn("Previous", page - 1), where, turn("Next", page + 1), " "] : [];
  const whole = element(
    "table", {}, element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...body));
  $(id).replaceChildren(
    element("div", { className: "table" }, whole),
    element("p", {}, ...pager, copyButton("Copy the table", () => asText(sorted, columns))),
  );
}

