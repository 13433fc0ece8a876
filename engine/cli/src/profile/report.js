for (const header of document.querySelectorAll("th")) {
  header.addEventListener("click", () => {
    const sign = header.ariaSort === "descending" ? 1 : -1;
    for (const other of header.parentNode.children) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = document.querySelector("tbody");
    const compare = (a, b) =>
      a.className === "number" ? parseFloat(a.textContent) - parseFloat(b.textContent) : a.textContent.localeCompare(b.textContent);
    body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[header.cellIndex], b.cells[header.cellIndex])));
  });
}
