// Unpacks the page's data. A user's text goes into the page only as text nodes, and into Plotly escaped.
"use strict";
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

function unpack(packed) {
  const columns = Object.entries(packed).map(([name, own]) =>
    [name, own.codes ? own.codes.map((code) => own.texts[code] ?? null) : own]);
  return (columns[0]?.[1] ?? []).map((_, at) => {
    const row = {};
    for (const [name, values] of columns) row[name] = values[at];
    return row;
  });
}

const points = unpack(data.points);
const trials = new Map(unpack(data.trials).map((row) => [row.trial_id, row]));
const steps = Map.groupBy(unpack(data.steps), (row) => row.trial_id);
const people = Map.groupBy(unpack(data.people), (row) => row.trial_id);

const escaped = (text) => String(text).replace(/[&<>%]/g, (char) => `&#${char.charCodeAt(0)};`);

function shown(value) {
  if (value == null) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  return typeof value === "number" ? String(+value.toFixed(3)) : value;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Returns a sentence's nodes, with what stands between backticks as code.
const prose = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", {}, part) : part));

const pointName = (point) => `${point.label} ${point.settings}${point.step == null ? "" : ` at step ${point.step}`}`.trim();

function interval(row, name) {
  if (row[`${name}_n`] == null) return "";
  const [low, high] = ["low", "high"].map((end) => row[`${name}_${end}`].toFixed(2));
  return `${low}–${high}, n=${Math.round(row[`${name}_n`])}`;
}

function copyButton(name, text) {
  const button = element("button", { type: "button" }, name);
  button.onclick = async () => {
    // Browsers offer the clipboard only to files and to pages that are served securely.
    const copied = await navigator.clipboard?.writeText(text()).then(() => true, () => false);
    button.textContent = copied ? "Copied" : "The browser refused";
    setTimeout(() => { button.textContent = name; }, 1500);
  };
  return button;
}

