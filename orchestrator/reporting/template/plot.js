// The Pareto plot, with a panel for each testbed.
const SYMBOLS = {
  o: ["circle", "●"], s: ["square", "■"], "^": ["triangle-up", "▲"], v: ["triangle-down", "▼"],
  P: ["cross", "✚"], X: ["x", "✖"], "<": ["triangle-left", "◀\uFE0E"], ">": ["triangle-right", "▶\uFE0E"],
  D: ["diamond", "◆"],
};
// On a touch screen, a drag must scroll the page and not zoom the plot.
const TOUCH = matchMedia("(any-pointer: coarse)").matches;
const CONFIG = { responsive: true, displaylogo: false, showSendToCloud: false, ...(TOUCH && { displayModeBar: false }) };
const LAYOUT = { dragmode: TOUCH ? false : "zoom" };

// The camera saves a panel with a legend of its own, since the page's legend is not part of the panel.
function withCamera(filename) {
  const click = (plot) => Plotly.downloadImage(
    { data: plot.data, layout: { ...plot.layout, showlegend: true } },
    { filename: filename.replace(/[^\p{L}\p{N}]+/gu, "-"), format: "png", width: 820, height: 480, scale: 2 });
  const camera = { name: "Save as a picture", icon: Plotly.Icons.camera, click };
  return { ...CONFIG, modeBarButtons: [[camera, "zoom2d", "pan2d", "resetScale2d"]] };
}

// Opens the point that is drawn on top where the user clicked, and offers those that it covers.
function chooseAt(hit, here, x, y, choose) {
  const pixels = (point) => Math.hypot(hit.xaxis.l2p(point[x]) - hit.xaxis.l2p(hit.x), hit.yaxis.l2p(point[y]) - hit.yaxis.l2p(hit.y));
  const drawn = [...Map.groupBy(here, (each) => each.label).values()].flat();
  const onTop = drawn.findLast((each) => pixels(each) < 1);
  choose(onTop, { beside: drawn.filter((each) => each !== onTop && pixels(each) < 8) });
}

function hover(point) {
  const params = Object.entries(JSON.parse(point.params)).filter(([, value]) => value != null);
  const pairs = params.map(([key, value]) => `${key}=${value}`);
  const lines = [
    pointName(point),
    `verdict: ${shown(point.verdict)}`,
    ...data.headline.map((name) => `${name}: ${shown(point[name])}  ${interval(point, name)}`),
  ];
  for (let at = 0; at < pairs.length; at += 4) lines.push(pairs.slice(at, at + 4).join(" "));
  return lines.map(escaped).join("<br>");
}

// Returns what a front ranks a point by, where higher is better, or null.
function merit(point, name) {
  if (`${name}_merit` in point) return point[`${name}_merit`];
  const { sign } = data.metrics[name];
  return point[name] == null || sign == null ? null : sign * point[name];
}

// Returns the feasible points that no other beats in x and y. Oracles compete among themselves,
// and so do methods that have all the data.
function front(candidates, x, y) {
  const ranked = candidates
    .map((point) => ({ point, a: merit(point, x), b: merit(point, y) }))
    .filter(({ point, a, b }) => point.feasible && a != null && b != null)
    .sort((one, other) => other.a - one.a || other.b - one.b);
  const latest = new Map();
  return ranked.filter((own) => {
    const given = `${own.point.oracle} ${own.point.all_data}`;
    const rival = latest.get(given);
    const stays = !rival || own.b > rival.b || (own.a === rival.a && own.b === rival.b);
    if (stays) latest.set(given, own);
    return stays;
  }).map(({ point }) => point);
}

function panelTraces(here, x, y) {
  const trace = (own, name, more) => ({
    type: "scatter", mode: "markers", name, hoverinfo: "skip",
    x: own.map((each) => each[x]), y: own.map((each) => each[y]), ...more,
  });
  const byLabel = Map.groupBy(here, (each) => each.label);
  const place = (point) => `${point[x]} ${point[y]}`;
  const byPlace = Map.groupBy([...byLabel.values()].flat(), place);
  const hoverAt = (point) => {
    const same = byPlace.get(place(point));
    return (same.at(-1).hover ??= hover(same.at(-1))) + (same.length > 1 ? `<br>and ${same.length - 1} more at this place` : "");
  };
  const traces = [...byLabel].map(([label, own]) => {
    const { color, marker } = data.looks[label];
    return trace(own, escaped(label), {
      hoverinfo: "text", hovertext: own.map(hoverAt),
      marker: {
        color, line: { color, width: 1 },
        symbol: own.map((each) => SYMBOLS[marker][0] + (each.feasible ? "" : "-open")),
        size: own.map((each) => each.resurfacing == null ? 9 : 8 + 8 * each.resurfacing),
      },
    });
  });
  traces.push(trace(front(here, x, y), "front", { marker: { symbol: "circle-open", size: 20, color: "#333" } }));
  if (x in data.untouched && y in data.untouched) {
    traces.push(trace([data.untouched], "untouched", { marker: { symbol: "x-thin-open", size: 9, color: "#333" } }));
  }
  return traces;
}

function panelLayout(title, bands, x, y, visible) {
  // All panels get the same ranges, so that they can be compared.
  const axis = (name) => {
    const values = visible.map((each) => each[name]);
    const include = [Math.min(...values), Math.max(...values)].filter(Number.isFinite);
    return { title: { text: escaped(data.metrics[name].axis) }, zeroline: false, automargin: true, autorangeoptions: { include } };
  };
  const line = { type: "line", line: { dash: "dot", color: "#999", width: 1 }, xref: "paper", yref: "paper", x0: 0, x1: 1, y0: 0, y1: 1 };
  const shapes = [];
  if (`${x}_merit` in data.points) shapes.push({ ...line, xref: "x", x0: 0.5, x1: 0.5 });
  if (`${y}_merit` in data.points) shapes.push({ ...line, yref: "y", y0: 0.5, y1: 0.5 });
  const shade = { ...line, type: "rect", line: { width: 0 }, fillcolor: "#f0f0f0", layer: "below" };
  if (x in bands) shapes.push({ ...shade, xref: "x", x0: bands[x][0], x1: bands[x][1] });
  if (y in bands) shapes.push({ ...shade, yref: "y", y0: bands[y][0], y1: bands[y][1] });
  return {
    ...LAYOUT, title: { text: escaped(title), font: { size: 14 } }, xaxis: axis(x), yaxis: axis(y), shapes,
    height: 380, margin: { t: 45, r: 15, b: 50, l: 55 }, hovermode: "closest", showlegend: false,
  };
}

function drawLegend(visible, x, y) {
  const entry = (glyph, color, text) =>
    element("li", {}, element("span", { style: `color: ${color}` }, `${glyph} `), text);
  const labels = [...new Set(visible.map((each) => each.label))].sort();
  const directed = [x, y].every((name) => data.metrics[name].sign != null);
  $("legend").replaceChildren(
    ...labels.map((label) => entry(SYMBOLS[data.looks[label].marker][1], data.looks[label].color, label)),
    directed ? entry("◯", "#333", "on the front of the points and axes shown") : "",
    x in data.untouched && y in data.untouched ? entry("×", "#333", "untouched model") : "",
  );
}

function drawPlot(chosen, choose) {
  const [x, y] = [$("x").value, $("y").value];
  const visible = chosen.filter((each) => each[x] != null && each[y] != null);
  const missing = chosen.length - visible.length;
  $("axes").textContent = [y, x].map((name) => data.metrics[name]).filter(({ meaning }) => meaning)
    .map(({ title, meaning }) => `${title}: ${meaning}`).join(" ").replaceAll("`", "")
    + [y, x].filter((name) => data.panels.some(([, , , bands]) => name in bands))
      .map((name) => ` Chance explains any ${name.replaceAll("_", " ")} in the grey band, so points there tie in it, and several may be ringed.`).join("")
    + (missing ? ` Configurations that lack one of the two are not drawn: ${missing}.` : "");
  drawLegend(visible, x, y);
  if (!$("plot").children.length) $("plot").append(...data.panels.map(() => element("div", {})));
  const panels = [...$("plot").children];
  data.panels.forEach(([testbed], at) => { panels[at].hidden = !["", testbed].includes($("testbed").value); });
  return Promise.all(data.panels.map(async ([testbed, field, title, bands], at) => {
    if (panels[at].hidden) return;
    const here = visible.filter((each) => each.testbed === testbed && each.field === field);
    const layout = { ...panelLayout(title, bands, x, y, visible), width: panels[at].clientWidth };
    const plot = await Plotly.react(panels[at], panelTraces(here, x, y), layout, withCamera(`${testbed} ${field}`));
    plot.removeAllListeners("plotly_click");
    plot.on("plotly_click", (event) => chooseAt(event.points[0], here, x, y, choose));
  }));
}

