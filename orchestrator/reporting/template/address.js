// Keeps the menus, the filter and the chosen trial in the address, so that Back and a link show the same view.
const MENUS = ["y", "x", "method", "testbed", "show", "filter", "searched", "measure"];
const defaults = {};

function noteDefaults() {
  for (const id of MENUS) defaults[id] = $(id).value;
}

function keepView() {
  const view = new URLSearchParams(MENUS.filter((id) => $(id).value !== defaults[id]).map((id) => [id, $(id).value]));
  if (chosenPoint) view.set("trial", $("trial").value);
  if (chosenPoint?.step != null) view.set("step", chosenPoint.step);
  history.replaceState(null, "", `#${view}`);
}

// Sets the menus as the address says, and returns all that it says. What this report lacks is ignored.
function restoreView() {
  const view = new URLSearchParams(location.hash.slice(1));
  for (const id of MENUS) {
    $(id).value = view.get(id) ?? defaults[id];
    if ($(id).selectedIndex === -1) $(id).value = defaults[id];
  }
  return view;
}

// A link to a section only scrolls, since following it would replace the view in the address.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.onclick = (event) => {
    event.preventDefault();
    $(link.hash.slice(1)).scrollIntoView();
  };
}

