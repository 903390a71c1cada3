// Search fetches each page that it quotes, which a browser forbids for a site opened from a disk.
if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;

// A table that cannot fit shows each row as a list, with the columns' headings as labels.
function stackWideTables() {
  for (const table of document.querySelectorAll(".table-wrapper > table")) {
    table.classList.remove("stacked");
    if (table.parentElement.scrollWidth <= table.parentElement.clientWidth) continue;
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.label = table.rows[0].cells[cell.cellIndex].textContent.trim();
    }
    table.classList.add("stacked");
  }
}
addEventListener("DOMContentLoaded", stackWideTables);
addEventListener("resize", stackWideTables);
