// Only the browser knows which tables are too wide for the page. site.css shows those as lists.
function stackWideTables() {
  for (const wrapper of document.querySelectorAll(".table-wrapper")) {
    const table = wrapper.querySelector("table");
    const headings = [...table.querySelectorAll("thead th")].map((cell) => cell.textContent.trim());
    for (const cell of table.querySelectorAll("tbody td")) {
      if (headings[cell.cellIndex]) cell.dataset.heading = headings[cell.cellIndex];
    }
    table.classList.remove("stacked");
    table.classList.toggle("stacked", wrapper.scrollWidth > wrapper.clientWidth);
  }
}

addEventListener("DOMContentLoaded", stackWideTables);
addEventListener("resize", stackWideTables);
