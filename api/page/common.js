"use strict";

// The scripts are joined into one. Names from the net reach the page only as text nodes, never as markup.

const plan = JSON.parse(document.getElementById("plan").textContent);
const steps = plan.kernels;
const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function bytes(count) {
  const rounded = Number(count.toPrecision(3));
  const power = Math.min(4, Math.floor((String(rounded).length - 1) / 3));
  return `${rounded / 1000 ** power} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const shapeText = (shape) => shape.join("×") || "scalar";
const layersOf = (step) => (step.layers.length ? step.layers : ["(no layer)"]);

// For each step, the steps that read its results.
const readers = steps.map(() => []);
for (const step of steps) for (const earlier of step.after) readers[earlier].push(step.step);
