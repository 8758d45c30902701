// Draws status.json. Every value becomes a text node, so a name that a client chose can never be markup.
"use strict";

const REFRESH_MS = 2000;
const UNKNOWN = "?";
const TONES = { ready: "good", joining: "unsure", unknown: "unsure", not_ready: "bad", stale: "bad", missing: "bad" };

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child != null));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const toned = (tone, text) => html("span", { class: tone }, text);
const note = (text, tone = "quiet") => html("p", { class: tone }, text);
const unobserved = (reason) => note(`Could not observe: ${reason}.`, "unsure");
const show = (id, ...children) => document.getElementById(id).replaceChildren(...children.flat().filter(Boolean));

/** A value that was not observed is shown as such, and never as zero. */
const format = (write) => (value) => (value == null ? UNKNOWN : write(value));
const count = format((value) => value.toLocaleString("en-US"));
const dollars = format((value) => value.toLocaleString("en-US", { style: "currency", currency: "USD" }));
const brief = (value) => Number(value.toPrecision(3)).toString();
const bytes = format((value) => {
  const power = Math.min(5, Math.max(0, Math.floor(Math.log2(value) / 10)));
  return `${brief(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
});
const rate = format((value) => `${bytes(value)}/s`);
const span = format((ms) => {
  const [size, unit] = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"]].find(([size]) => ms >= size) ?? [1, "ms"];
  return `${brief(ms / size)} ${unit}`;
});
const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

/** A column whose title starts with # holds numbers. A row that is a string is a heading. */
function table(titles, rows) {
  const kind = (at) => (titles[at].startsWith("#") ? { class: "number" } : {});
  const head = titles.map((title, at) => html("th", kind(at), title.replace(/^#/, "")));
  const cells = (row) =>
    typeof row === "string"
      ? html("th", { colspan: titles.length }, row)
      : row.map((cell, at) => html("td", kind(at), cell ?? UNKNOWN));
  const body = rows.map((row) => html("tr", {}, cells(row)));
  return html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body));
}

function findings({ checks }) {
  const found = checks.filter((check) => check.verdict === "yes");
  const hidden = Map.groupBy(checks.filter((check) => check.verdict === "unobservable"), (check) => check.reason);
  const passed = checks.filter((check) => check.verdict === "no");
  const one = (check) => [note(check.id, "bad"), check.evidence.map((line) => note(line, "")), note(check.remedy)];
  return [
    ...found.map((check) => html("div", { class: "finding" }, ...one(check))),
    ...[...hidden].map(([reason, some]) => unobserved(`${some.map((check) => check.id).join(", ")}: ${reason}`)),
    note(`${passed.length} of ${checks.length} checks found nothing.`),
  ];
}

function brokers(status) {
  if (status.unobservable) return unobserved(status.unobservable);
  const row = ({ node_id, condition, address, lag_entries, health, traffic }) => [
    String(node_id),
    toned(TONES[condition], condition.replace("_", " ")),
    health?.role,
    address,
    health?.version,
    span(health?.uptime_ms),
    count(health?.journal.slot),
    count(lag_entries),
    count(traffic?.connections),
    rate(traffic?.produced_bytes_per_s),
    rate(traffic?.fetched_bytes_per_s),
    health && (health.store.put ? span(health.store.put.p50_ms) : "none"),
    bytes(health?.memory.buffer_bytes),
  ];
  const zones = [...Map.groupBy(status.brokers, ({ zone }) => (zone == null ? "No zone" : `Zone ${zone}`))];
  zones.sort(([one], [other]) => one.localeCompare(other));
  const titles = ["Broker", "State", "Role", "Address", "Version", "#Up", "#Slot", "#Lag", "#Clients", "#In", "#Out"];
  return table([...titles, "#PUT p50", "#Buffer"], zones.flatMap(([zone, within]) => [zone, ...within.map(row)]));
}

/** `series` maps each line's name to its field. A line breaks where nothing was heard. */
function plot(points, series, write, roundUp) {
  const lines = Object.entries(series);
  const values = points.flatMap((point) => lines.map(([, field]) => point[field])).filter((value) => value != null);
  if (values.length === 0) return note("There are no samples from the last five minutes.");
  const [width, height, left, top, bottom] = [600, 170, 74, 8, 22];
  const last = points.at(-1).time_ms;
  const first = Math.min(points[0].time_ms, last - 30000);
  const highest = roundUp(Math.max(...values, 1));
  const x = (time) => left + ((time - first) / (last - first)) * (width - left - 4);
  const y = (value) => top + (1 - value / highest) * (height - top - bottom);
  const grid = [0, highest / 2, highest].flatMap((value) => [
    svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, write(value)),
  ]);
  const times = [[first, "start"], [last, "end"]].map(([time, anchor]) =>
    svg("text", { x: x(time), y: height - 4, "text-anchor": anchor }, clock(time)),
  );
  const paths = lines.map(([, field], number) => {
    const steps = points.map((point, at) => {
      const joined = points[at - 1]?.[field] != null && point.time_ms - points[at - 1].time_ms <= 2000;
      return point[field] == null ? "" : `${joined ? "L" : "M"}${x(point.time_ms)} ${y(point[field])}h0`;
    });
    return svg("path", { class: `series-${number}`, d: steps.join("") });
  });
  const latest = (field) => (points.at(-1)[field] == null ? "none" : write(points.at(-1)[field]));
  const legend = lines.map(([name, field], number) => toned(`series-${number}`, `● ${name}: ${latest(field)}`));
  const frame = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": Object.keys(series).join(" and ") };
  return [html("p", { class: "legend" }, legend), svg("svg", frame, grid, times, paths)];
}
const powerOfTwo = (value) => 2 ** Math.ceil(Math.log2(value));
const oneTwoFive = (value) => [1, 2, 5, 10].map((step) => step * 10 ** Math.floor(Math.log10(value))).find((top) => top >= value);

function tiers({ status, inventory }) {
  const heard = status.brokers.length > 0 && status.brokers.every((broker) => broker.health);
  const local = (field) => (heard ? status.brokers.reduce((sum, broker) => sum + broker.health.memory[field], 0) : null);
  const sizes = [
    ["Local, in memory", local("cache_bytes")],
    ["Local, on disk", local("disk_bytes")],
    ["WAL", inventory?.wal_bytes],
    ["Remote", inventory?.remote_bytes],
  ];
  const max = Math.max(1, ...sizes.map(([, size]) => size ?? 0));
  const bar = (value) => (value == null ? "" : html("progress", { value, max }));
  return table(["Tier", "#Bytes", ""], sizes.map(([name, size]) => [name, bytes(size), bar(size)]));
}

function bill(title, { requests_usd, storage_usd }) {
  const total = requests_usd == null || storage_usd == null ? null : requests_usd + storage_usd;
  const rows = [["Requests", requests_usd], ["Storage", storage_usd], ["Total", total]];
  return table([title, "#US dollars"], rows.map(([name, usd]) => [name, dollars(usd)]));
}

function cost(actual) {
  if (actual.billed == null) return unobserved("no broker has reported its use of the store yet");
  const estimate = actual.s3_estimate;
  const basis = "list prices, if the last five minutes went on for a month";
  if (!estimate) return [bill("", actual), note(`At ${basis}.`)];
  return [
    note("There is no bill, as the store is not known to bill requests.", ""),
    bill("Estimate for S3", estimate),
    note(`The same writes with S3's default PUT budget of ${estimate.put_budget} a second, at ${basis}.`),
  ];
}

function listing(report, kind, titles, row) {
  if (report.unobservable) return unobserved(report.unobservable);
  const [listed, total] = [report[kind], report.inventory[kind]];
  if (total === 0) return note(`There are no ${kind}.`);
  return [table(titles, listed.map(row)), listed.length < total && note(`Showing ${listed.length} of ${count(total)}.`)];
}

function queues({ groups, inventory }) {
  const listed = groups.filter((group) => group.queue);
  const total = inventory?.queues.groups ?? 0;
  document.getElementById("queues").parentElement.hidden = listed.length === 0;
  if (listed.length === 0) return [];
  const row = ({ name, members, lag, still_for_ms, queue: { lent, dead_letters_waiting, recent } }) => [
    name,
    ...[members, lag, lent, dead_letters_waiting, recent.all, recent.repeated, recent.given_up].map(count),
    still_for_ms ? span(still_for_ms) : "",
  ];
  const titles = ["Group", "#Members", "#Backlog", "#Lent", "#Dead letters waiting", "#Deliveries", "#Redeliveries"];
  return [
    table([...titles, "#Given up", "#None finished for"], listed.map(row)),
    note("Deliveries, redeliveries and records given up are those of the last five minutes."),
    listed.length < total && note(`Showing ${listed.length} of ${count(total)}.`),
  ];
}

function imports({ imports: listed = [], topics_importing: total }) {
  document.getElementById("imports").parentElement.hidden = listed.length === 0;
  if (listed.length === 0) return [];
  const row = ({ topic, state, lag, reason }) => [topic, toned(state === "stopped" ? "bad" : "", state), count(lag), reason ?? ""];
  const more = listed.length < total && note(`Showing ${listed.length} of ${count(total)}.`);
  return [table(["Topic", "State", "#Lag", "Reason"], listed.map(row)), more];
}

function setVerdict(tone, text) {
  document.getElementById("verdict").className = tone;
  show("verdict", text);
  document.title = `Sakia: ${text}`;
}

function draw(report) {
  const found = report.doctor.checks.filter((check) => check.verdict === "yes").length;
  const verdicts = {
    clean: ["good", "All is well"],
    finding: ["bad", found === 1 ? "1 finding" : `${found} findings`],
    could_not_tell: ["unsure", "Could not tell"],
  };
  setVerdict(...verdicts[report.doctor.outcome]);
  show("cluster", `cluster ${report.status.cluster ?? UNKNOWN}, at ${clock(Date.now())}`);
  show("findings", findings(report.doctor));
  show("brokers", brokers(report.status));
  const [traffic, acks] = [{ produced: "produced_bytes_per_s", fetched: "fetched_bytes_per_s" }, { p50: "ack_p50_ms", p99: "ack_p99_ms" }];
  show("throughput", plot(report.plot, traffic, rate, powerOfTwo));
  show("latency", plot(report.plot, acks, span, oneTwoFive));
  show("tiers", tiers(report));
  show("cost", cost(report.cost));
  show("topics", listing(report, "topics", ["Topic", "#Partitions", "#Records", "#WAL", "#Remote", "#Written"], (topic) => [
    topic.name,
    count(topic.partitions),
    count(topic.records),
    bytes(topic.wal_bytes),
    bytes(topic.remote_bytes),
    topic.written_ago_ms == null ? "empty" : `${span(topic.written_ago_ms)} ago`,
  ]));
  show("groups", listing(report, "groups", ["Group", "#Members", "#Lag", "#Uncommitted", "#Growing for"], (group) => [
    group.name,
    count(group.members),
    count(group.lag),
    count(group.uncommitted),
    group.growing_for_ms == null ? "" : span(group.growing_for_ms),
  ]));
  show("queues", queues(report));
  show("imports", imports(report.inventory ?? {}));
  const event = ({ time_ms, kind, node_id, slot }) => [clock(time_ms), kind, String(node_id), count(slot)];
  const events = table(["Time", "Event", "Broker", "#Slot"], report.events.map(event));
  show("events", report.events.length > 0 ? events : note("None since this page began to listen."));
}

async function refresh() {
  const main = document.querySelector("main");
  try {
    // A relative address would inherit a password from the page's own, which fetch refuses.
    const address = new URL("status.json", location.origin + location.pathname);
    const response = await fetch(address);
    if (!response.ok) throw new Error(`it answers ${response.status}`);
    draw(await response.json());
    main.className = "";
  } catch (error) {
    setVerdict("unsure", `Could not ask this broker: ${error.message}`);
    main.className = "outdated";
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
