// One step is chosen at a time, and the map, the graph and the details all follow it.

for (const node of document.querySelectorAll("data.bytes")) {
  node.title = `${Number(node.value).toLocaleString("en")} bytes`;
  node.textContent = bytes(Number(node.value));
}

const map = new ArenaMap();
const graph = new Graph();

function draw() {
  map.draw();
  graph.draw();
}

function choose(step) {
  if (!steps[step]) return;
  map.choose(step);
  graph.choose(step);
  showDetails(steps[step]);
}

document.addEventListener("click", (event) => {
  const marked = event.target.closest("[data-step]");
  if (marked) choose(Number(marked.dataset.step));
});
document.addEventListener("pointermove", (event) => {
  map.point(event.target.closest?.("[data-buffer]")?.dataset.buffer, event);
});
document.addEventListener("scroll", () => map.point(), true);
document.documentElement.addEventListener("pointerleave", () => map.point());
map.node.addEventListener("click", (event) => choose(map.stepAt(event)));
map.zoom.addEventListener("input", () => map.draw());
addEventListener("resize", draw);

graph.node.addEventListener("keydown", (event) => {
  const step = { ArrowUp: graph.chosen - 1, ArrowDown: graph.chosen + 1, Home: 0, End: steps.length - 1 }[event.key];
  if (step === undefined) return;
  event.preventDefault();
  choose(step);
});

// Typing goes to the first match, and Enter to the next.
function search(after) {
  const text = byId("search").value.trim();
  const found = graph.filter(text);
  const step = found.find((other) => other > after) ?? found[0];
  byId("matches").value = !text ? "" : found.length ? `${found.indexOf(step) + 1} of ${found.length}` : "no match";
  if (text) choose(step);
}
byId("search").addEventListener("input", () => search(-1));
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && search(graph.chosen));

draw();
choose(plan.peak_step);
