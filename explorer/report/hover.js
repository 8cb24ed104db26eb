// Shows the design under the pointer, or under the keyboard's focus. Text goes in as text only.
const tooltip = document.getElementById("tooltip");
const points = [...document.querySelectorAll("#front .point")];
const GAP = 12;

function centre(point) {
  const box = point.getBoundingClientRect();
  return [box.left + box.width / 2, box.top + box.height / 2];
}

function show(point) {
  const table = document.createElement("table");
  table.createCaption().textContent = point.getAttribute("aria-label");
  for (const cells of JSON.parse(point.dataset.design)) {
    const row = table.insertRow();
    for (const text of cells) row.insertCell().textContent = text;
  }
  hide();
  point.classList.add("shown");
  tooltip.replaceChildren(table);
  tooltip.hidden = false;
  const [x, y] = centre(point);
  const fitsRight = x + GAP + tooltip.offsetWidth < innerWidth;
  tooltip.style.left = `${fitsRight ? x + GAP : Math.max(0, x - GAP - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${Math.max(0, Math.min(y + GAP, innerHeight - tooltip.offsetHeight))}px`;
}

function hide() {
  tooltip.hidden = true;
  document.querySelector(".point.shown")?.classList.remove("shown");
}

// Circles overlap on a crowded front, so the nearest centre wins, and of equal ones the topmost.
function showNearest(event) {
  const distance = (point) => {
    const [x, y] = centre(point);
    return Math.hypot(x - event.clientX, y - event.clientY);
  };
  const under = document.elementsFromPoint(event.clientX, event.clientY);
  const candidates = under.filter((element) => element.matches(".point"));
  show(candidates.sort((a, b) => distance(a) - distance(b))[0] ?? event.target);
}

for (const point of points) {
  point.addEventListener("mouseover", showNearest);
  point.addEventListener("mousemove", showNearest);
  point.addEventListener("focus", () => show(point));
  point.addEventListener("mouseout", hide);
  point.addEventListener("blur", hide);
}
