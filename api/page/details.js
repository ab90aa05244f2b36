// One step: its neighbours, its buffers and its source.

const TOKEN = new RegExp(
  [
    /(?<comment>\/\/.*|\/\*[^]*?\*\/)/,
    /(?<keyword>^ *#\w+|\b(?:break|const|continue|else|extern|for|if|inline|INLINE|return|static|struct|typedef|while)\b)/,
    /(?<type>\b(?:Args|bool|char|double|float\d?|idx|int|long|mask|short|unsigned|vec|void)\b)/,
    /(?<literal>"(?:\\.|[^"\\\n])*"|\b\d[\w.]*)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gm",
);

// A line to an element, so that a long one wraps under its own indent.
function highlighted(paragraphs) {
  const source = paragraphs.map((number) => plan.paragraphs[number]).join("\n\n");
  const lines = [html("div")];
  const add = (text, kind) =>
    text.split("\n").forEach((part, index) => {
      if (index) lines.push(html("div"));
      lines.at(-1).append(kind ? html("span", { class: kind }, part) : part);
    });
  let end = 0;
  for (const match of source.matchAll(TOKEN)) {
    add(source.slice(end, match.index));
    add(match[0], Object.keys(match.groups).find((name) => match.groups[name]));
    end = match.index + match[0].length;
  }
  add(source.slice(end));
  for (const line of lines) line.style.setProperty("--indent", `${line.textContent.search(/[^ ]|$/)}ch`);
  return html("pre", {}, ...lines);
}

// A kernel's own code follows its arguments. What comes before is much the same in all, so it starts folded.
function listing(kernel) {
  const paragraphs = plan.sources[kernel];
  const own = 1 + paragraphs.findIndex((number) => /\} Args;|struct Args\b/.test(plan.paragraphs[number]));
  if (own === 0 || own === paragraphs.length) return [highlighted(paragraphs)];
  const summary = html("summary", {}, "Helpers and arguments");
  return [html("details", {}, summary, highlighted(paragraphs.slice(0, own))), highlighted(paragraphs.slice(own))];
}

function showDetails(step) {
  const named = (other) => html("button", { class: "link", "data-step": other }, `${other} ${layersOf(steps[other])[0]}`);
  const buffer = (number) => {
    const { name, shape, size } = plan.buffers[number];
    const note = html("span", { class: "soft" }, `${shapeText(shape)}, ${bytes(size)}`);
    return html("span", { "data-buffer": number }, `${name} `, note);
  };
  const uses = steps.filter((other) => other.kernel === step.kernel).length;
  const kernel = `Kernel ${step.kernel}${uses > 1 ? `, which serves ${uses} steps` : ""}`;
  const facts = {
    Layers: step.layers.length ? [step.layers.join(" + ")] : [],
    "Reads from": step.after.map(named),
    "Read by": readers[step.step].map(named),
    Buffers: step.buffers.map(buffer),
  };
  const rows = Object.entries(facts).filter(([, items]) => items.length);
  byId("details").replaceChildren(
    html(
      "div",
      {},
      html("h2", {}, `Step ${step.step}: ${step.algorithm}`),
      html("p", { class: "soft" }, `${kernel}. ${bytes(step.live_bytes)} of the arena is live.`),
    ),
    html("dl", {}, ...rows.flatMap(([label, items]) => [html("dt", {}, label), html("dd", {}, ...items)])),
    html("div", { id: "code", tabindex: 0 }, ...[...step.calls, step.kernel].flatMap(listing)),
  );
}
