// The graph: one row for each step, in the order they run, with a rail from each result to the steps that read it.

class Graph {
  static BEND = 24; // pixels that a rail takes to change lanes
  static WIDEST = 110; // pixels for all the rails
  static NAMED = 9; // layers in a box; the details list them all
  static REACH = 40; // steps that a rail runs without a reader

  node = byId("graph");
  marked = svg("g");
  chosen = 0;

  constructor() {
    // Training keeps hundreds of results for the backward pass. Their rails would bury the rest, so such a result gets
    // a filled dot instead, and its rail appears when either end is chosen.
    this.near = readers.map((all, step) => {
      const far = all.findIndex((reader, index) => reader - (all[index - 1] ?? step) > Graph.REACH);
      return far < 0 ? all : all.slice(0, far);
    });
    this.lanes = this.assignLanes();
    this.rows = steps.map((step) => byId("steps").appendChild(Graph.row(step)));
  }

  // Long boxes wrap, so the rails follow the rows to wherever the browser has put them.
  draw() {
    const count = this.lanes.reduce((most, lane) => Math.max(most, lane), 0);
    this.pitch = Math.min(13, Math.min(Graph.WIDEST, this.node.clientWidth / 6) / (count || 1));
    const width = count * this.pitch + 22;
    this.node.style.cssText = `--rails: ${width}px; --rail: ${Math.max(0.7, Math.min(1.5, this.pitch / 3))}`;
    this.middles = this.rows.map((row) => row.offsetTop + row.offsetHeight / 2);
    const dots = svg("g");
    for (const { step } of steps) {
      const kind = this.near[step].length < readers[step].length ? "kept" : "";
      dots.append(svg("circle", { class: kind, cx: this.x(step), cy: this.y(step), r: 3.5 }));
    }
    const rails = steps.map(({ step }) => this.rail(step, this.near[step])).join("");
    byId("rails").replaceChildren();
    filled(byId("rails"), { width, height: byId("steps").offsetHeight }, [svg("path", { d: rails }), this.marked, dots]);
    if (steps.length) this.choose(this.chosen);
  }

  // A result holds a lane until its last reader, which may take the lane over.
  assignLanes() {
    const heldUntil = [];
    return steps.map(({ step }) => {
      const free = heldUntil.findIndex((last) => last <= step);
      const lane = free < 0 ? heldUntil.length : free;
      heldUntil[lane] = this.near[step].at(-1) ?? step;
      return lane;
    });
  }

  static row(step) {
    const share = (100 * step.live_bytes) / (plan.lower_bound_bytes || 1);
    const live = html("i", { class: share === 100 ? "peak" : "arena", style: `width: ${share}%` });
    const layers = layersOf(step).map((layer) => html("span", {}, layer));
    if (layers.length > Graph.NAMED) {
      const rest = layers.splice(Graph.NAMED - 1);
      layers.push(html("span", { class: "soft" }, `${rest.length} more`));
    }
    return html(
      "li",
      { "data-step": step.step },
      html("span", { class: "number" }, step.step),
      html("span", { class: "fused" }, ...layers),
      html("span", { class: "algorithm" }, step.algorithm),
      html("span", { class: "bar", title: `${bytes(step.live_bytes)} live` }, live),
    );
  }

  x(step) {
    return 15 + this.lanes[step] * this.pitch;
  }

  y(step) {
    return this.middles[step];
  }

  // Down the lane of `from`, with a branch to each of `targets`.
  rail(from, targets) {
    if (!targets.length) return "";
    const [x, bend] = [this.x(from), Graph.BEND];
    const branches = targets.map((to) => {
      const y = this.y(to);
      return `M${x} ${y - bend}C${x} ${y - bend / 3} ${this.x(to)} ${y - (2 * bend) / 3} ${this.x(to)} ${y}`;
    });
    return `M${x} ${this.y(from)}V${this.y(targets.at(-1)) - bend}${branches.join("")}`;
  }

  // To a reader that no rail reaches, by way of the margin.
  detour(from, to) {
    const [top, bottom, bend] = [this.y(from), this.y(to), Graph.BEND / 2];
    return `M${this.x(from)} ${top}Q2 ${top} 2 ${top + bend}V${bottom - bend}Q2 ${bottom} ${this.x(to)} ${bottom}`;
  }

  edge(from, to) {
    return this.near[from].includes(to) ? this.rail(from, [to]) : this.detour(from, to);
  }

  choose(step) {
    this.rows[this.chosen].classList.remove("chosen");
    this.rows[step].classList.add("chosen");
    this.chosen = step;
    this.marked.replaceChildren(
      svg("path", { class: "incoming", d: steps[step].after.map((from) => this.edge(from, step)).join("") }),
      svg("path", { class: "outgoing", d: readers[step].map((to) => this.edge(step, to)).join("") }),
    );
    // Not scrollIntoView, which would also move the page, or the notebook around it.
    const { offsetTop, offsetHeight } = this.rows[step];
    const below = offsetTop - this.node.scrollTop;
    const room = this.node.clientHeight - offsetHeight;
    if (below < -offsetHeight || below > room + offsetHeight) this.node.scrollTop += below - room / 2;
    else this.node.scrollTop += Math.min(0, below) + Math.max(0, below - room);
  }

  // Fade the steps that do not mention the text, and return the others.
  filter(text) {
    const mentions = (name) => name.toLowerCase().includes(text.toLowerCase());
    const matches = steps.map((step) => step.layers.some(mentions) || mentions(step.algorithm));
    this.rows.forEach((row, step) => row.classList.toggle("unmatched", !matches[step]));
    return matches.flatMap((isMatch, step) => (isMatch ? [step] : []));
  }
}
