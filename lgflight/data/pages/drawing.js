"use strict";
// DOM and canvas functions shared by both pages. Text from a log or a vehicle is inserted only as
// text nodes, never as markup.

const DATA = JSON.parse(document.getElementById("data").textContent);
const COLOR = Object.fromEntries(
  ["text", "muted", "border", "blue", "orange", "red", "green"].map((name) => [
    name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`),
  ]),
);
const SECTOR_RANGE_M = 4;

const getElement = (id) => document.getElementById(id);

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Fill a <dl> with [name, value] pairs, omitting those without a value.
function fillDescriptionList(list, pairs) {
  const items = pairs
    .filter(([, value]) => value !== null && value !== undefined && value !== "")
    .flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, `${value}`)]);
  list.replaceChildren(...items);
}

// Return null unless `value` is finite. Rounding first and adding 0 avoids "-0.0".
function formatNumber(value, decimals, unit = "") {
  return Number.isFinite(value) ? (+value.toFixed(decimals) + 0).toFixed(decimals) + unit : null;
}

function formatPercent(fraction) {
  return formatNumber(fraction === null ? NaN : 100 * fraction, 0, "%");
}

// Format as minutes:seconds, with one decimal.
function formatTime(timeS) {
  const minutes = Math.floor(Math.abs(timeS) / 60);
  const seconds = (Math.abs(timeS) % 60).toFixed(1).padStart(4, "0");
  return `${timeS < 0 ? "-" : ""}${minutes}:${seconds}`;
}

function formatVelocity(velocity) {
  if (!velocity || !Number.isFinite(velocity[0])) return null;
  const [forward, left, up] = Array.from(velocity, (value) => formatNumber(value ?? NaN, 1));
  return `${forward} forward, ${left} left, ${up} up`;
}

// Clear the canvas, and return its size and a 2-D context, both in CSS pixels.
function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "12px system-ui, sans-serif", lineJoin: "round" });
  return { context, width, height };
}

// `getPoint` maps an index to [x, y]. A non-finite point leaves a gap in the line.
function drawPolyline(context, pointCount, getPoint, color, lineWidth = 1.5) {
  Object.assign(context, { strokeStyle: color, lineWidth });
  context.beginPath();
  let wasFinite = false;
  for (let index = 0; index < pointCount; index++) {
    const [x, y] = getPoint(index);
    const isFinitePoint = Number.isFinite(x + y);
    if (isFinitePoint && wasFinite) context.lineTo(x, y);
    else if (isFinitePoint) context.moveTo(x, y);
    wasFinite = isFinitePoint;
  }
  context.stroke();
}

function drawSegment(context, start, end, color, lineWidth) {
  drawPolyline(context, 2, (index) => [start, end][index], color, lineWidth);
}

function drawDot(context, [x, y], radius, color) {
  context.fillStyle = color;
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fill();
}

function drawText(context, text, x, y, color = COLOR.muted, textAlign = "left") {
  Object.assign(context, { fillStyle: color, textAlign });
  context.fillText(text, x, y);
}

// Fit a north-up map to the [east, north] positions in metres, and draw its scale bar. Return the
// function that projects a position to the canvas.
function fitMap({ context, width, height }, positions) {
  const min = [Infinity, Infinity], max = [-Infinity, -Infinity];
  for (const position of positions) {
    for (const axis of [0, 1]) {
      if (!Number.isFinite(position[axis])) continue;
      min[axis] = Math.min(min[axis], position[axis]);
      max[axis] = Math.max(max[axis], position[axis]);
    }
  }
  const paddingM = 12;
  const pixelsPerM = 0.92 * Math.min(width / (max[0] - min[0] + paddingM), height / (max[1] - min[1] + paddingM));
  const scaleBarM = 10 ** Math.floor(Math.log10(width / 3 / pixelsPerM));
  if (scaleBarM > 0 && Number.isFinite(scaleBarM)) {
    drawSegment(context, [8, height - 6], [8 + scaleBarM * pixelsPerM, height - 6], COLOR.text, 2);
    drawText(context, `${scaleBarM} m; north is up`, 8, height - 12, COLOR.text);
  }
  return (position) => [
    width / 2 + pixelsPerM * (position[0] - (min[0] + max[0]) / 2),
    height / 2 - pixelsPerM * (position[1] - (min[1] + max[1]) / 2),
  ];
}

function drawVehicle(context, [x, y], yawRad) {
  context.fillStyle = COLOR.text;
  context.beginPath();
  for (const [angleRad, radius] of [[0, 11], [2.5, 8], [-2.5, 8]]) {
    context.lineTo(x + radius * Math.cos(yawRad + angleRad), y - radius * Math.sin(yawRad + angleRad));
  }
  context.fill();
}

function getSectorColor(rangeM) {
  if (!Number.isFinite(rangeM)) return "#c9ced6";
  return rangeM >= SECTOR_RANGE_M ? "#cfe9d8" : `hsl(${Math.max(14 * rangeM - 8, 0)} 90% 52%)`;
}

// Draw the ten horizontal sectors and both commands as a polar plot with the nose up, and below it
// all 32 sectors by azimuth and elevation.
function drawSectors(canvas, rangesM, proposed, decided) {
  const { context, width, height } = resetCanvas(canvas);
  const stripHeight = 86;
  const radius = Math.max(Math.min(width, height - stripHeight) / 2 - 12, 1);
  const center = [width / 2, radius + 6];
  DATA.sectorDirections.forEach(([forward, left, up], sectorIndex) => {
    const rangeM = rangesM?.[sectorIndex] ?? NaN;
    const azimuthRad = Math.atan2(left, forward);
    const stripX = width / 2 - (azimuthRad / Math.PI) * Math.min(width / 2 - 8, 150);
    drawDot(context, [stripX, height - 54 - Math.asin(up) * 20], 5, getSectorColor(rangeM));
    if (Math.abs(up) > 0.3) return;
    const wedgeRadius = radius * (Number.isFinite(rangeM) ? rangeM / SECTOR_RANGE_M : 1);
    const canvasAngleRad = -Math.PI / 2 - azimuthRad;
    context.fillStyle = getSectorColor(rangeM);
    context.beginPath();
    context.moveTo(...center);
    context.arc(...center, Math.max(wedgeRadius, 0), canvasAngleRad - 0.3, canvasAngleRad + 0.3);
    context.fill();
  });
  const getSpeed = (command) => (command && Math.hypot(command[0], command[1])) || 0;
  const fullScaleSpeed = Math.max(2, getSpeed(proposed), getSpeed(decided));
  for (const [command, color, lineWidth] of [[proposed, COLOR.muted, 6], [decided, COLOR.blue, 3]]) {
    if (!command) continue;
    const tip = [0, 1].map((axis) => center[axis] - (0.8 * radius * command[1 - axis]) / fullScaleSpeed);
    drawSegment(context, center, tip, color, lineWidth);
  }
  drawVehicle(context, center, Math.PI / 2);
  drawText(context, "proposed", 0, 12);
  drawText(context, "decided", 0, 27, COLOR.blue);
  drawText(context, `to ${SECTOR_RANGE_M} m`, width, 12, COLOR.muted, "right");
  drawText(context, "all round: green is clear, grey unseen, red near", width / 2, height - 4, COLOR.muted, "center");
}
