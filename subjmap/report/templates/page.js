"use strict";
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const canvas = getElement("map");
const backdrop = document.createElement("canvas");
const GRID = 4000;
const MARGIN = 0.08;
const MARK = "#d6336c";
const FAINT = "#8892a055";
let sample = data.samples[0];
let chosenAction = null;

function toPixel(x, y) {
  const along = (fraction) => canvas.width * (MARGIN + (1 - 2 * MARGIN) * fraction);
  return [along(x / GRID), along(1 - y / GRID)];
}

function getTimeColour(step) {
  return `hsl(${265 - (225 * step) / data.steps} 65% 48%)`;
}

function drawLine(context, from, to, colour, width) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width * devicePixelRatio, lineCap: "round" });
  context.beginPath();
  context.moveTo(...from);
  context.lineTo(to[0] + 0.01, to[1]); // A line of no length would leave no dot.
  context.stroke();
}

function drawDot(context, at, colour, width) {
  drawLine(context, at, at, colour, width);
}

function drawAxes(context) {
  const size = 12 * devicePixelRatio;
  Object.assign(context, { font: `${size}px system-ui`, fillStyle: "#7a8494", textAlign: "center" });
  data.axes.forEach(({ name, unit, low, span }, index) => {
    context.save();
    // The second axis is the first one turned by a right angle.
    if (index) context.setTransform(0, -1, 1, 0, 0, canvas.height);
    const [ticksY, titleY] = index ? [2.7 * size, 1.2 * size] : [canvas.height - 2 * size, canvas.height - 0.5 * size];
    const power = 10 ** Math.floor(Math.log10(span / 4));
    const spacing = unit === "degrees" && span > 180 ? 90 : power * [5, 2, 1].find((m) => m * power <= span / 4 + 1e-9);
    for (let tick = Math.ceil(low / spacing); tick * spacing <= low + span; tick++) {
      const [x] = toPixel((GRID * (tick * spacing - low)) / span, 0);
      context.fillText(Number((tick * spacing).toPrecision(6)), x, ticksY);
      drawLine(context, [x, canvas.height * MARGIN], [x, canvas.height * (1 - MARGIN)], "#8892a033", 1);
    }
    context.fillText(`${name} (${unit})`, canvas.width / 2, titleY);
    context.restore();
  });
}

function drawMap() {
  canvas.width = canvas.height = Math.max(1, canvas.clientWidth * devicePixelRatio);
  backdrop.width = backdrop.height = canvas.width;
  const context = backdrop.getContext("2d");
  const width = data.moves.length > 2000 ? 1 : 2.5;
  const drawSegment = (ends, colour, thickness) =>
    drawLine(context, toPixel(ends[0], ends[1]), toPixel(ends[2], ends[3]), colour, thickness);
  drawAxes(context);
  for (const [x, y] of data.walls) drawDot(context, toPixel(x, y), "#7a8494", data.moves.length ? 6 : 1.2);
  for (const [x, y] of data.frontiers) drawDot(context, toPixel(x, y), "#f08c00", 4);
  for (const [x, y, step] of data.poses) drawDot(context, toPixel(x, y), getTimeColour(step), 4);
  for (const move of data.moves) drawSegment(move, chosenAction === null ? getTimeColour(move[4]) : FAINT, width);
  data.moves.forEach((move, index) => {
    if (data.codes[index] !== chosenAction) return;
    drawSegment(move, MARK, width);
    drawDot(context, toPixel(move[2], move[3]), MARK, 2.5 * width);
  });
  if (getElement("show-truth")?.checked) for (const move of data.truth) drawSegment(move, MARK, 0.6);
  if (getElement("show-revisits")?.checked) for (const pair of data.revisits) drawSegment(pair, "#f08c0099", 6);
  drawMarker();
}

function drawMarker() {
  const context = canvas.getContext("2d");
  const [x, y] = toPixel(...sample.at);
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.drawImage(backdrop, 0, 0);
  drawDot(context, [x, y], "#fff", 17);
  drawDot(context, [x, y], MARK, 12);
  if (sample.heading === null) return;
  const length = 22 * devicePixelRatio;
  drawLine(context, [x, y], [x + length * Math.cos(sample.heading), y - length * Math.sin(sample.heading)], MARK, 3);
}

function showSample(index) {
  sample = data.samples[index];
  getElement("time").value = index;
  getElement("step").textContent = sample.step.toLocaleString("en");
  if (sample.thumbnail) getElement("thumbnail").src = sample.thumbnail;
  drawMarker();
}

function highlightAction(code) {
  chosenAction = code;
  drawMap();
}

canvas.addEventListener("pointermove", (event) => {
  const scale = canvas.width / canvas.clientWidth;
  const distances = data.samples.map(({ at }) => {
    const [x, y] = toPixel(...at);
    return Math.hypot(x - scale * event.offsetX, y - scale * event.offsetY);
  });
  showSample(distances.indexOf(Math.min(...distances)));
});
getElement("time").addEventListener("input", (event) => showSample(event.target.valueAsNumber));
for (const id of ["show-revisits", "show-truth"]) getElement(id)?.addEventListener("change", drawMap);
for (const pair of document.querySelectorAll("[data-sample]")) {
  pair.addEventListener("pointerenter", () => showSample(Number(pair.dataset.sample)));
}
for (const row of document.querySelectorAll("[data-code]")) {
  for (const type of ["pointerenter", "focus"]) row.addEventListener(type, () => highlightAction(Number(row.dataset.code)));
  for (const type of ["pointerleave", "blur"]) row.addEventListener(type, () => highlightAction(null));
}
addEventListener("resize", drawMap);
drawMap();
showSample(0);
