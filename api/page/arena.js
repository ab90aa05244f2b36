// The map of the arena: steps from left to right, offsets from the bottom up.

class ArenaMap {
  static TOP = 8;
  static HEIGHT = 260;
  static AXIS = 22;
  static WIDEST_STEP = 72; // pixels, when fully zoomed
  static LETTER = 6.4; // pixels, to judge whether a name fits

  node = byId("map");
  scroller = byId("scroller");
  zoom = byId("zoom");
  rects = [];
  chosen = 0;

  // About `count` round numbers from 0 to `end`.
  static ticks(end, count) {
    const unit = 10 ** Math.max(0, Math.floor(Math.log10(end / count)));
    const gap = unit * [1, 2, 5, 10].find((factor) => unit * factor * count >= end);
    return Array.from({ length: Math.floor(end / gap) + 1 }, (_, index) => index * gap);
  }

  y(offset) {
    return ArenaMap.TOP + ArenaMap.HEIGHT * (1 - offset / plan.arena_bytes);
  }

  stepAt(event) {
    const step = Math.floor((event.clientX - this.node.getBoundingClientRect().left) / this.pitch);
    return Math.max(0, Math.min(steps.length - 1, step));
  }

  draw() {
    if (!plan.arena_bytes || !this.scroller.clientWidth) return;
    const fitted = this.scroller.clientWidth / steps.length;
    const most = Math.max(1, ArenaMap.WIDEST_STEP / fitted);
    this.pitch = fitted * most ** this.zoom.valueAsNumber;
    this.zoom.parentNode.hidden = most === 1;
    const width = Math.floor(this.pitch * steps.length);
    const height = ArenaMap.TOP + ArenaMap.HEIGHT + ArenaMap.AXIS;
    const offsets = ArenaMap.ticks(plan.arena_bytes, 6);

    byId("offsets").replaceChildren(
      ...offsets.map((offset) => svg("text", { x: 54, y: this.y(offset) + 4, "text-anchor": "end" }, bytes(offset))),
      svg("text", { x: 54, y: height - 4, "text-anchor": "end" }, "step"),
    );
    byId("offsets").setAttribute("height", height);
    const grid = offsets.map((offset) => `M0 ${this.y(offset)}H${width}`).join("");
    const live = steps.map((step) => `V${this.y(step.live_bytes)}H${(step.step + 1) * this.pitch}`).join("");
    const numbers = ArenaMap.ticks(steps.length - 1, width / 56).map((step) => {
      const x = Math.max(4, Math.min(width - 3.5 * String(step).length, (step + 0.5) * this.pitch));
      return svg("text", { x, y: height - 4, "text-anchor": "middle" }, step);
    });
    const buffers = svg("g");
    this.rects = plan.buffers.map((buffer, number) => this.drawBuffer(buffers, buffer, number));
    this.cursor = svg("rect", { class: "cursor", y: 0, width: Math.max(2, this.pitch), height: this.y(0) + 4 });
    this.node.replaceChildren();
    filled(this.node, { width, height }, [
      svg("path", { class: "live", d: `M0 ${this.y(0)}${live}V${this.y(0)}` }),
      svg("path", { class: "grid", d: grid }),
      buffers,
      this.cursor,
      ...numbers,
    ]);
    this.choose(this.chosen);
  }

  drawBuffer(parent, buffer, number) {
    const [x, y] = [buffer.first * this.pitch, this.y(buffer.offset + buffer.size)];
    const [wide, tall] = [(buffer.last + 1) * this.pitch - x, this.y(buffer.offset) - y];
    const withGap = (length) => Math.max(0.6, length - Math.min(1.5, length / 4));
    const isAtPeak = buffer.first <= plan.peak_step && plan.peak_step <= buffer.last;
    const kind = isAtPeak ? "peak" : buffer.name === "scratch" ? "scratch" : "";
    const box = { x, y, width: withGap(wide), height: withGap(tall), rx: Math.min(3, wide / 6, tall / 6) };
    const rect = svg("rect", { class: `buffer ${kind}`, "data-buffer": number, ...box });
    parent.append(rect);
    if (tall > 15 && wide > 8 + ArenaMap.LETTER * buffer.name.length) {
      parent.append(svg("text", { class: "name", x: x + 4, y: y + Math.min(15, tall / 2 + 3) }, buffer.name));
    }
    return rect;
  }

  choose(step) {
    if (!this.cursor) return;
    for (const number of steps[this.chosen].buffers) this.rects[number].classList.remove("used");
    for (const number of steps[step].buffers) this.rects[number].classList.add("used");
    this.chosen = step;
    const x = step * this.pitch;
    const { scrollLeft, clientWidth } = this.scroller;
    this.cursor.setAttribute("x", x);
    if (x < scrollLeft || x + this.pitch > scrollLeft + clientWidth) this.scroller.scrollLeft = x - clientWidth / 2;
  }

  // Outline a buffer and describe it beside the pointer; with no number, neither.
  point(number, event) {
    const [tip, buffer] = [byId("tip"), plan.buffers[number]];
    this.pointed?.classList.remove("pointed");
    this.pointed = this.rects[number];
    this.pointed?.classList.add("pointed");
    tip.hidden = !buffer;
    if (!buffer) return;
    const life = buffer.first === buffer.last ? `step ${buffer.first}` : `steps ${buffer.first} to ${buffer.last}`;
    tip.replaceChildren(
      html("b", {}, buffer.name),
      html("div", {}, `${shapeText(buffer.shape)}, ${bytes(buffer.size)}`),
      html("div", {}, `at offset ${buffer.offset.toLocaleString("en")} for ${life}`),
      html("div", {}, `first written by ${steps[buffer.first].algorithm}`),
    );
    const beside = (at, length, room) => Math.max(0, at + 14 + length < room ? at + 14 : at - 14 - length);
    tip.style.left = "0";
    tip.style.left = `${beside(event.clientX, tip.offsetWidth, document.documentElement.clientWidth)}px`;
    tip.style.top = `${beside(event.clientY, tip.offsetHeight, innerHeight)}px`;
  }
}
