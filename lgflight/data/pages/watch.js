// The live dashboard. DATA and /state come from lgflight/commands/watch.py. Ticks, health entries
// and events have the stored keys of lgflight/logs/messages.py.

const POLL_INTERVAL_MS = 200;
const REQUEST_TIMEOUT_MS = 3000;
const STALE_TIMEOUT_S = 1.5;
const NON_ERROR_COUNTERS = ["states", "scans", "pictures", "link_lag_s", "mqtt_connected"];

const cardsByName = new Map();
let state = { vehicles: [] };
let stateTimeMs = performance.now(); // when `state` was requested

const replaceNulls = (values) => values.map((value) => value ?? NaN);

// Return the banner's [CSS class, text]. Adding `stateAgeS` makes a vehicle stale also when the
// server is unreachable.
function getBanner({ status, age_s: tickAgeS, tick, events }, stateAgeS) {
  if (status === "ended") return ["ended", "Ended: lgflight has stopped"];
  const ageS = tickAgeS === null ? Infinity : tickAgeS + stateAgeS;
  if (ageS > STALE_TIMEOUT_S) {
    const detail = Number.isFinite(ageS) ? `no data for ${ageS.toFixed(0)} s` : "no data";
    return ["stale", `${status === "lost" ? "LOST" : "STALE"}: ${detail}`];
  }
  const event = events.findLast(({ phase }) => phase === tick.phase);
  const faultReason = tick.reasons.find((reason) => Object.hasOwn(DATA.faultsByReason, reason));
  const isNominal = !faultReason && (!event || event.calm);
  const detail = DATA.faultsByReason[faultReason] ?? event?.reason;
  return [isNominal ? "" : "warning", [tick.phase, detail].filter(Boolean).join(": ")];
}

function formatErrorCounters(counters) {
  const texts = Object.entries(counters)
    .filter(([name, count]) => count && !NON_ERROR_COUNTERS.includes(name))
    .map(([name, count]) => `${count} ${name.replaceAll("_", " ")}`);
  return texts.join(", ") || "none";
}

function createEventItem({ time_s: timeS, phase, reason, calm: isNominal }, currentTimeS) {
  const timeText = formatTime(timeS - currentTimeS).slice(0, -2); // without the decimal
  return createElement(
    "li",
    {},
    createElement("span", { className: "muted" }, timeText),
    createElement("span", { className: isNominal ? "" : "critical" }, `${phase}: ${reason}`),
  );
}

function drawMap(canvas, path, tick) {
  const surface = resetCanvas(canvas), { context } = surface;
  const positions = [...path, replaceNulls(tick.position_m)];
  const project = fitMap(surface, positions);
  drawPolyline(context, positions.length, (index) => project(positions[index]), COLOR.blue, 2);
  if (tick.target_m) drawDot(context, project(tick.target_m), 4, COLOR.green);
  drawVehicle(context, project(positions.at(-1)), tick.attitude_rad[2]);
}

function renderCard(card, vehicle, stateAgeS) {
  const { tick, health } = vehicle;
  const [bannerClass, bannerText] = getBanner(vehicle, stateAgeS);
  card.className = bannerClass;
  Object.assign(card.querySelector(".banner"), { className: `banner ${bannerClass}`, textContent: bannerText });
  card.querySelector("h1").textContent = vehicle.name;
  card.querySelector(".columns").hidden = !tick;
  if (!tick) return;
  fillDescriptionList(card.querySelector("dl"), [
    ["PX4", health && `${health.mode}, ${health.armed ? "armed" : "disarmed"}`],
    ["Battery", formatPercent(health?.battery_share ?? null)],
    ["Risk", formatPercent(tick.risk ?? null)],
    ["Reasons", tick.reasons.join(" ") || "–"],
    ["Speed", formatNumber(Math.hypot(...replaceNulls(tick.velocity_m_s)), 1, " m/s")],
    ["Height", formatNumber(tick.position_m[2], 1, " m")],
    ["Nearest", formatNumber(tick.nearest_m, 1, " m")],
    ["Scan's age", formatNumber(1000 * (tick.scan_age_s ?? NaN), 0, " ms")],
    ["Link lag", formatNumber(1000 * (health?.counters.link_lag_s ?? NaN), 0, " ms")],
    ["Tick", formatNumber(tick.tick_ms, 1, " ms")],
    ["Faults", health && formatErrorCounters(health.counters)],
  ]);
  const latestEvents = vehicle.events.slice(-4).reverse();
  card.querySelector("ul").replaceChildren(...latestEvents.map((event) => createEventItem(event, tick.time_s)));
  drawSectors(card.querySelector(".sectors"), tick.sectors_m, tick.proposed, tick.decided?.velocity);
  drawMap(card.querySelector(".map"), vehicle.path_m, tick);
}

function renderDashboard() {
  const stateAgeS = (performance.now() - stateTimeMs) / 1000;
  const error = stateAgeS > STALE_TIMEOUT_S ? "No connection to lgflight watch" : state.connection_error;
  Object.assign(getElement("connection-error"), { hidden: !error, textContent: error ?? "" });
  getElement("waiting").textContent = state.vehicles.length ? "" : `Waiting for a flight, from ${DATA.sourceName}.`;
  for (const [name, card] of cardsByName) {
    if (state.vehicles.some((vehicle) => vehicle.name === name)) continue;
    cardsByName.delete(name);
    card.remove();
  }
  for (const vehicle of state.vehicles) {
    if (!cardsByName.has(vehicle.name)) {
      const card = document.querySelector("template").content.firstElementChild.cloneNode(true);
      cardsByName.set(vehicle.name, document.querySelector("main").appendChild(card));
    }
    renderCard(cardsByName.get(vehicle.name), vehicle, stateAgeS);
  }
}

async function pollState() {
  const requestTimeMs = performance.now();
  try {
    const response = await fetch("state", { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    state = await response.json();
    stateTimeMs = requestTimeMs;
  } catch {
    // renderDashboard reports the failure once it has lasted STALE_TIMEOUT_S.
  }
  setTimeout(pollState, POLL_INTERVAL_MS);
}

setInterval(renderDashboard, POLL_INTERVAL_MS);
pollState();
