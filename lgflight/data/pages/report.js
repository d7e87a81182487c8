// The report page. DATA comes from lgflight/reporting/report_page.py.

// [label, formatter]. A formatter returns a falsy value if the flight lacks the metric.
const METRIC_COLUMNS = [
  ["Length", (metrics) => metrics.duration_s !== null && formatTime(metrics.duration_s)],
  ["Distance", (metrics) => formatNumber(metrics.distance_m, 0, " m")],
  ["Least gap", (metrics) => formatNumber(metrics.least_gap_m, 2, " m")],
  ["Near misses", (metrics) => metrics.near_misses?.toString()],
  ["Guard acted", (metrics) => formatPercent(metrics.guarded_ticks)],
  ["Highest risk", (metrics) => formatPercent(metrics.highest_risk)],
  ["Tick, 99th", (metrics) => formatNumber(metrics.tick_p99_ms, 1, " ms")],
];
const MAX_IMAGE_AGE_S = 10;
const TIME_TOLERANCE_S = 1e-3; // the series are float32
const GEOFENCE_COLOR = "#b0308f";
const ULOG_COLOR = "#7a55c0";
const DETECTION_COLOR = "#ffe100";

let flight; // the selected item of DATA.flights
let series; // its numeric arrays, each a row-major Float32Array
let selectedTick;
let windowStartS, windowEndS; // the time range of the map and the charts
let cursorRenderers; // for the map and each chart, a function that draws the selected tick

function decodeFloats(base64) {
  return new Float32Array(Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)).buffer);
}

function getRow(seriesName, columnCount, index = selectedTick) {
  return series[seriesName].subarray(columnCount * index, columnCount * (index + 1));
}

// Return the index of the first tick at or after `timeS`, or else of the last tick.
function findTick(timeS) {
  const index = series.time.findIndex((tickTimeS) => tickTimeS >= timeS - TIME_TOLERANCE_S);
  return index < 0 ? series.time.length - 1 : index;
}

function isInWindow(timeS) {
  return timeS >= windowStartS - TIME_TOLERANCE_S && timeS <= windowEndS + TIME_TOLERANCE_S;
}

function createTimelineItem(timeS, text, isHighlighted) {
  const timeLink = timeS === null
    ? createElement("span")
    : createElement("button", { onclick: () => selectTick(findTick(timeS)) }, formatTime(timeS));
  return createElement("li", {}, timeLink, createElement("span", { className: isHighlighted ? "critical" : "" }, text));
}

function createTableRow(cellTag, cells) {
  return createElement("tr", {}, ...cells.map((cell) => createElement(cellTag, {}, cell || "–")));
}

function renderFlightList() {
  const section = getElement("flight-list");
  section.hidden = DATA.flights.length + DATA.readErrors.length < 2;
  const labels = ["Log", "Vehicle", "Notes", "Ended", "Problems", ...METRIC_COLUMNS.map(([label]) => label)];
  section.querySelector("thead").append(createTableRow("th", labels));
  for (const [index, { name, metrics, diagnostics }] of DATA.flights.entries()) {
    const criticalCount = diagnostics.filter(({ isCritical }) => isCritical).length;
    section.querySelector("tbody").append(createTableRow("td", [
      createElement("button", { onclick: () => selectFlight(index) }, name),
      metrics.vehicle,
      metrics.notes?.join("; "),
      metrics.cut_short ? "cut short" : metrics.ended,
      createElement("span", { className: criticalCount ? "critical" : "ok" }, `${criticalCount || "none"}`),
      ...METRIC_COLUMNS.map(([, format]) => format(metrics)),
    ]));
  }
  getElement("read-errors").append(...DATA.readErrors.map((error) => createElement("p", {}, `Left out: ${error}`)));
}

// Return the flight with the closest near miss, or else the first with a critical diagnostic.
function findInitialFlight() {
  const ranks = DATA.flights.map(({ nearMissTicks, metrics, diagnostics }) => {
    if (nearMissTicks.length) return metrics.least_gap_m;
    return diagnostics.some(({ isCritical }) => isCritical) ? 1e3 : 2e3;
  });
  return ranks.indexOf(Math.min(...ranks));
}

// Return the closest near miss, or else the first diagnostic, or else the policy's first tick.
function findInitialTick() {
  const [closestTick] = flight.nearMissTicks.toSorted((a, b) => series.clearance[a] - series.clearance[b]);
  if (closestTick !== undefined) return closestTick;
  const diagnostic = flight.diagnostics.find(({ timeS }) => timeS !== null);
  if (diagnostic) return findTick(diagnostic.timeS);
  return Math.max(Math.floor(series.proposed.findIndex(Number.isFinite) / 4), 0);
}

function selectFlight(flightIndex) {
  flight = DATA.flights[flightIndex];
  series = Object.fromEntries(Object.entries(flight.series).map(([name, base64]) => [name, decodeFloats(base64)]));
  document.querySelectorAll("tbody tr").forEach((row, index) => row.classList.toggle("selected", index === flightIndex));
  renderFlightSummary();
  getElement("flight").hidden = !series.time.length;
  getElement("slider").max = series.time.length - 1;
  selectedTick = findInitialTick();
  renderPlots();
}

function renderFlightSummary() {
  const { header, metrics, diagnostics } = flight;
  getElement("title").textContent = header ? `${header.vehicle}: ${header.task}` : "PX4's log";
  const flightType = header?.shadow ? "in shadow mode" : header?.simulated && "simulated";
  getElement("subtitle").textContent = [flight.name, header?.utc, flightType, metrics.ended].filter(Boolean).join(" · ");
  getElement("findings").replaceChildren(
    ...diagnostics.map(({ timeS, text, isCritical }) => createTimelineItem(timeS, text, isCritical)),
    ...(diagnostics.length ? [] : [createElement("p", { className: "ok" }, "Nothing went wrong.")]),
  );
  getElement("notes").replaceChildren(
    ...(header?.notes ?? []).map((note) => createElement("p", { className: "muted" }, `Note: ${note}`)),
  );
  getElement("events").replaceChildren(
    ...flight.logMessages.map(([timeS, text, severity]) => createTimelineItem(timeS, text, severity > 0)),
  );
  fillDescriptionList(getElement("metrics"), [
    ...METRIC_COLUMNS.map(([label, format]) => [label, format(metrics) || null]),
    ["Policy", header?.policy],
    ["PX4", flight.px4Version],
    ["PX4's log", metrics.ulog?.file],
    ...Object.entries(header?.versions ?? {}),
  ]);
  fillDescriptionList(getElement("checks"), flight.checks.map((check) => [check.name, `${check.grade}: ${check.detail}`]));
  fillDescriptionList(
    getElement("parameters"),
    Object.entries(flight.parameters).map(([name, value]) => [name, Number.isInteger(value) ? value : +value?.toPrecision(6)]),
  );
}

// Centre the time window on the selected tick, and draw the map and the charts.
function renderPlots() {
  if (!series.time.length) return;
  const durationS = Math.max(series.time.at(-1), 1);
  const spanS = Math.min(getElement("span").value, durationS);
  windowStartS = Math.min(Math.max(series.time[selectedTick] - spanS / 2, 0), durationS - spanS);
  windowEndS = windowStartS + spanS;
  const hasData = ({ getValue }) => series.time.some((_, index) => Number.isFinite(getValue(index)));
  const charts = buildCharts().filter(({ lines }) => lines.some(hasData));
  const canvases = charts.map(() => createElement("canvas", { className: "chart" }));
  getElement("charts").replaceChildren(...canvases);
  cursorRenderers = [drawMap(getElement("map")), ...charts.map((chart, index) => drawChart(canvases[index], chart))];
  renderSelectedTick();
}

// Cache what the canvas shows, so that moving the slider only restores it and draws the cursor.
function createCursorRenderer(context, drawCursor) {
  const { canvas } = context;
  const background = createElement("canvas", { width: canvas.width, height: canvas.height });
  background.getContext("2d").drawImage(canvas, 0, 0);
  return () => {
    context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
    context.drawImage(background, 0, 0, canvas.clientWidth, canvas.clientHeight);
    drawCursor();
  };
}

function* iteratePositionsInWindow() {
  for (const [index, timeS] of series.time.entries()) {
    if (!isInWindow(timeS)) continue;
    yield getRow("position", 3, index);
    yield getRow("target", 3, index);
  }
}

// Draw the map, and return its cursor renderer.
function drawMap(canvas) {
  const surface = resetCanvas(canvas), { context, height } = surface;
  const project = fitMap(surface, iteratePositionsInWindow());
  const getVehiclePoint = (index) => project(getRow("position", 3, index));
  const getTargetPoint = (index) => project(getRow("target", 3, index));

  context.fillStyle = "#8a93a1";
  for (let index = 0; index < series.obstacles.length / 2; index++) {
    const [x, y] = project(getRow("obstacles", 2, index));
    if (y > 20 && y < height - 26) context.fillRect(x - 1, y - 1, 2, 2); // not under the legend or the scale bar
  }
  if (series.px4Time) {
    drawPolyline(context, series.px4Time.length, (index) => project(getRow("px4Position", 3, index)), "#b9a3e3", 5);
  }
  for (const ring of flight.geofenceRings) drawPolyline(context, ring.length, (index) => project(ring[index]), GEOFENCE_COLOR);
  for (const goal of flight.goals) drawDot(context, project(goal), 4, COLOR.green);
  drawPolyline(context, series.time.length, getTargetPoint, COLOR.green);
  drawPolyline(context, series.time.length, getVehiclePoint, COLOR.blue, 2);
  for (const [index, isOverruled] of series.overruled.entries()) {
    if (isOverruled) drawDot(context, getVehiclePoint(index), 2.5, COLOR.orange);
  }
  for (const index of flight.nearMissTicks) drawDot(context, getVehiclePoint(index), 5, COLOR.red);

  const legend = [["path", COLOR.blue], ["guard", COLOR.orange], ["near miss", COLOR.red]];
  if (series.px4Time) legend.push(["PX4's log", ULOG_COLOR]);
  if (series.target.some(Number.isFinite)) legend.push(["target", COLOR.green]);
  if (flight.goals.length) legend.push(["goal", COLOR.green]);
  if (flight.geofenceRings.length) legend.push(["geofence", GEOFENCE_COLOR]);
  drawLegend(context, legend, 0);

  return createCursorRenderer(context, () => {
    drawDot(context, getTargetPoint(selectedTick), 4, COLOR.green);
    drawVehicle(context, getVehiclePoint(selectedTick), series.yaw[selectedTick]);
  });
}

function drawLegend(context, legend, x) {
  for (const [label, color] of legend) {
    drawText(context, label, x, 12, color);
    x += context.measureText(label).width + 12;
  }
}

// Return each chart's title and lines. A line's `getValue` takes an index into its `timesS`.
function buildCharts() {
  const createLine = (label, color, getValue, timesS = series.time) => ({ label, color, getValue, timesS });
  const createSingleLineChart = (title, color, getValue) => ({ title, lines: [createLine("", color, getValue)] });
  const commanded = flight.header?.shadow ? series.decided : series.sent;
  const charts = ["Forward", "Left", "Up"].map((axisName, axis) => ({
    title: `${axisName}, m/s`,
    lines: [
      createLine("proposed", COLOR.orange, (index) => series.proposed[4 * index + axis]),
      createLine("commanded", COLOR.muted, (index) => commanded[4 * index + axis]),
      createLine("achieved", COLOR.blue, (index) => series.velocity[3 * index + axis]),
    ],
  }));
  if (series.px4Time) {
    charts.push({
      title: "Speed, m/s",
      lines: [
        createLine("PX4's log", ULOG_COLOR, (index) => series.px4Speed[index], series.px4Time),
        createLine("ours", COLOR.blue, (index) => Math.hypot(...getRow("velocity", 3, index))),
      ],
    });
  }
  return [
    ...charts,
    createSingleLineChart("Height, m", COLOR.blue, (index) => series.position[3 * index + 2]),
    createSingleLineChart("Gap to the nearest return, m, up to 4", COLOR.blue, (index) => Math.min(series.clearance[index], 4)),
    createSingleLineChart("Risk, %", COLOR.red, (index) => 100 * series.risk[index]),
    createSingleLineChart("Tick, ms", COLOR.blue, (index) => series.tickMs[index]),
    createSingleLineChart("Scan's age, ms", COLOR.blue, (index) => 1000 * series.scanAge[index]),
  ];
}

// Return [min, max] of the values in the time window, widened to include 0 and 0.5.
function computeValueRange(lines) {
  let min = 0, max = 0.5;
  for (const { getValue, timesS } of lines) {
    for (const [index, timeS] of timesS.entries()) {
      const value = getValue(index);
      if (!isInWindow(timeS) || !Number.isFinite(value)) continue;
      min = Math.min(min, value);
      max = Math.max(max, value);
    }
  }
  return [min, max];
}

// Draw a chart, and return its cursor renderer.
function drawChart(canvas, { title, lines }) {
  const { context, width, height } = resetCanvas(canvas);
  const left = 40, top = 20, bottom = height - 18;
  const [minValue, maxValue] = computeValueRange(lines);
  const pixelsPerS = (width - left - 2) / (windowEndS - windowStartS);
  const timeToX = (timeS) => (isInWindow(timeS) ? left + pixelsPerS * (timeS - windowStartS) : NaN);
  const valueToY = (value) => bottom - ((bottom - top) * (value - minValue)) / (maxValue - minValue);

  context.fillStyle = "#fde3bf";
  for (const [index, isOverruled] of series.overruled.entries()) {
    if (isOverruled) context.fillRect(timeToX(series.time[index]), top, Math.max(0.1 * pixelsPerS, 1), bottom - top);
  }
  drawSegment(context, [left, valueToY(0)], [left + width, valueToY(0)], COLOR.border, 1);
  for (const { color, getValue, timesS } of lines) {
    drawPolyline(context, timesS.length, (index) => [timeToX(timesS[index]), valueToY(getValue(index))], color, 1.3);
  }
  for (const index of flight.nearMissTicks) drawDot(context, [timeToX(series.time[index]), top], 3, COLOR.red);

  drawLegend(context, [[title, COLOR.text], ...lines.map(({ label, color }) => [label, color])], left);
  for (const value of [minValue, maxValue]) {
    drawText(context, `${+value.toPrecision(2)}`, left - 5, valueToY(value) + 4, COLOR.muted, "right");
  }
  for (const [fraction, textAlign] of [[0, "left"], [0.5, "center"], [1, "right"]]) {
    const timeS = windowStartS + fraction * (windowEndS - windowStartS);
    drawText(context, formatTime(timeS), timeToX(timeS), height - 5, COLOR.muted, textAlign);
  }

  canvas.onclick = (event) => selectTick(findTick(windowStartS + (event.offsetX - left) / pixelsPerS));
  return createCursorRenderer(context, () => {
    const x = timeToX(series.time[selectedTick]);
    drawSegment(context, [x, bottom], [x, top], COLOR.text, 1);
  });
}

function selectTick(index) {
  selectedTick = index;
  if (isInWindow(series.time[index])) renderSelectedTick();
  else renderPlots();
}

function renderSelectedTick() {
  getElement("slider").value = selectedTick;
  getElement("time").textContent = formatTime(series.time[selectedTick]);
  cursorRenderers.forEach((render) => render());
  drawSectors(getElement("sectors"), getRow("sectors", 32), getRow("proposed", 4), getRow("decided", 4));
  fillDescriptionList(getElement("tick-details"), [
    ["Phase", flight.phases[selectedTick]],
    ["Action", flight.actions[selectedTick]],
    ["Reasons", flight.reasons[selectedTick]],
    ["Proposed", formatVelocity(getRow("proposed", 4))],
    ["Sent", formatVelocity(getRow("sent", 4)) ?? "nothing"],
    ["Achieved", formatVelocity(getRow("velocity", 3))],
    ["Risk", formatPercent(series.risk[selectedTick])],
    ["Gap", formatNumber(series.clearance[selectedTick], 2, " m")],
    ["Height", formatNumber(getRow("position", 3)[2], 1, " m")],
  ]);
  renderCameraImage(selectedTick);
}

// Draw the latest image with its own detections. Without an image, draw the detections of the tick
// on a blank frame.
async function renderCameraImage(tickIndex) {
  const canvas = getElement("camera-image"), timeS = series.time[tickIndex];
  const isRecent = ([imageTimeS]) => imageTimeS <= timeS && imageTimeS > timeS - MAX_IMAGE_AGE_S;
  const [captureTimeS, dataUrl] = flight.images.findLast(isRecent) ?? [];
  canvas.hidden = !flight.imageSize || !(dataUrl || flight.usesDetections);
  if (canvas.hidden) return;
  const image = dataUrl && createElement("img", { src: dataUrl });
  const isDecoded = await image?.decode().then(() => true, () => false);
  if (tickIndex !== selectedTick) return; // the slider moved during decoding

  canvas.style.aspectRatio = flight.imageSize.join("/");
  const { context, width, height } = resetCanvas(canvas), scale = width / flight.imageSize[0];
  context.fillStyle = "#39424e";
  if (isDecoded) context.drawImage(image, 0, 0, width, height);
  else context.fillRect(0, 0, width, height);
  Object.assign(context, { strokeStyle: DETECTION_COLOR, lineWidth: 2 });
  for (const [column, row, ...size] of flight.boxes[isDecoded ? findTick(captureTimeS) : tickIndex]) {
    const [boxWidth, boxHeight] = size.map((side) => Math.max(scale * side, 8));
    context.strokeRect(scale * column - boxWidth / 2, scale * row - boxHeight / 2, boxWidth, boxHeight);
  }
  const caption = isDecoded ? `at ${formatTime(captureTimeS)}` : "detections; no picture was recorded";
  drawText(context, caption, 6, height - 6, DETECTION_COLOR);
}

getElement("slider").oninput = (event) => selectTick(+event.target.value);
getElement("span").onchange = renderPlots;
window.onresize = renderPlots;
renderFlightList();
selectFlight(findInitialFlight());
