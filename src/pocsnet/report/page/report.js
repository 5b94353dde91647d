"use strict";
// Text from the user's file reaches the page only as text nodes and `title` properties.
const report = JSON.parse(document.getElementById("data").textContent);
const PAGE = 100; // list entries drawn at a time, so that a large report opens at once
const OPEN_BLOCKS = 3;
const WIDEST_TRACK = 48; // cycles; a longer timeline starts again at the left
const VERDICTS = {
  one_order: "only one valid order",
  optimal: "optimal already",
  no_gain: "no faster order found",
  unproved: "left alone: the faster order could not be proved equivalent",
};

const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 1000 ? 1 : 0 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const saved = (item) => item.before - item.after;
const percent = (item) => `${(item.before ? (100 * saved(item)) / item.before : 0).toFixed(1)}%`;
const share = (value) => `${(100 * value).toFixed(2)}%`;
const weighted = (item) => item.weighted_saving ?? 0;
const bySaving = (a, b) => weighted(b) - weighted(a) || saved(b) - saved(a) || b.before - a.before;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  for (const child of children) node.append(child);
  return node;
}

function paged(container, items, draw, start = 0) {
  items.slice(start, start + PAGE).forEach((item, k) => container.append(draw(item, start + k)));
  const left = items.length - start - PAGE;
  if (left <= 0) return;
  const more = container.appendChild(element("button", "more", `Show more (${number(left)} left)`));
  more.onclick = () => {
    more.remove();
    paged(container, items, draw, start + PAGE);
  };
}

function functionsOf(file) {
  const found = new Map();
  file.blocks.forEach((block, index) => {
    const name = block.function || "(no function)";
    if (!found.has(name)) found.set(name, { name, file: file.name, before: 0, after: 0, bound: 0, blocks: [] });
    const entry = found.get(name);
    for (const key of ["before", "after", "bound"]) entry[key] += block[key];
    entry.blocks.push({ ...block, matrix: file.matrices[index] });
  });
  for (const hot of file.hot ?? []) Object.assign(found.get(hot.function || "(no function)"), hot);
  return [...found.values()];
}

function bar(kind, start, stop, span) {
  const node = element("span", kind);
  const [left, right] = [Math.max(start, 0), Math.min(stop, span)];
  node.style.left = `${(100 * left) / span}%`;
  node.style.width = `${(100 * (right - left)) / span}%`;
  return node;
}

function ruler(origin, span) {
  const cell = (text) => element("span", "note", text);
  const scale = element("span", "scale", cell(`${origin}`), cell(`${origin + span}`));
  return element("div", "row", cell("line"), cell(""), cell("issue"), scale);
}

function timeline(title, rows, span) {
  const side = element("div", "timeline", element("h4", "", title), ruler(0, span));
  let origin = 0;
  for (const [line, text, issue, done, stall, cause] of rows) {
    if (issue < origin || issue >= origin + span) {
      origin = Math.max(issue - 8, 0);
      side.append(ruler(origin, span));
    }
    const track = element("span", "track", bar("run", issue - origin, done - origin, span));
    const code = element("code", "", text);
    const row = element("div", "row", element("span", "note", `${line}`), code, element("span", "note", `${issue}`), track);
    if (stall) {
      if (issue > origin) track.append(bar("stall", issue - stall - origin, issue - origin, span));
      row.append(element("span", "cause", `waits ${counted(stall, "cycle")}: ${cause}`));
    }
    code.title = text;
    row.dataset.line = line;
    side.append(row);
  }
  return side;
}

function heatMap(block) {
  const [starts, rows] = block.matrix;
  const lines = starts.map((start) => block.timeline_before[start][0]);
  const cell = Math.max(3, Math.min(18, Math.floor(384 / lines.length)));
  const canvas = element("canvas", "");
  canvas.width = canvas.height = cell * lines.length;
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", "Heat map of the projected matrix");
  const pen = canvas.getContext("2d");
  rows.forEach((row, position) => {
    [...row].forEach((digit, job) => {
      pen.fillStyle = `rgba(47, 111, 208, ${parseInt(digit, 16) / 15})`;
      pen.fillRect(job * cell, position * cell, cell, cell);
    });
  });
  const chosen = block.order.map((statement) => starts.indexOf(statement));
  pen.fillStyle = "#e08a1e";
  chosen.filter((job) => job >= 0).forEach((job, position) => {
    pen.fillRect((job + 1 / 3) * cell, (position + 1 / 3) * cell, cell / 3, cell / 3);
  });
  const reading = element("p", "", "Point at a cell to read it.");
  canvas.onmousemove = (event) => {
    const index = (offset) => Math.floor((offset / canvas.clientWidth) * lines.length);
    const [job, position] = [index(event.offsetX), index(event.offsetY)];
    const digit = rows[position]?.[job];
    if (!digit) return;
    const likelihood = Math.round(100 * (parseInt(digit, 16) / 15) ** 2);
    reading.textContent = `Line ${lines[job]} at position ${position + 1}: about ${likelihood}%`;
  };
  const caption = "The network's plan after projection onto the valid orders. Each column is an instruction in "
    + "input order, each row a position, and stronger blue is more likely. Dots mark the order that was written.";
  const words = element("div", "", element("p", "note", caption), reading);
  return [element("h4", "", "Projected matrix"), element("div", "matrix", canvas, words)];
}

function pipeliningNote(loop) {
  if (!loop) return [];
  const outcome = loop.obstacle
    ? `Not pipelined, as ${loop.obstacle}.`
    : `Pipelined in ${counted(loop.stages, "stage")} and ${counted(loop.statements, "instruction")}. `
      + `The second timeline shows the kernel, which runs ${counted(loop.unrolling, "iteration")}.`;
  const bounds = loop.resource_bound
    ? ` Bounds on an iteration: ${number(loop.resource_bound)} from resources, ${number(loop.recurrence_bound)} from recurrences.`
    : "";
  return [element("p", "note", outcome + bounds)];
}

function blockBody(block) {
  const both = [...block.timeline_before, ...(block.timeline_after ?? [])];
  const last = both.reduce((most, [, , issue, done]) => Math.max(most, done, issue + 1), 1);
  const span = Math.min(last, WIDEST_TRACK);
  const title = (word, cycles) => `${word}: ${counted(cycles, "cycle")}${block.is_loop ? " an iteration" : ""}`;
  const sides = element("div", "sides");
  sides.append(timeline(title(block.timeline_after ? "Before" : "Unchanged", block.before), block.timeline_before, span));
  if (block.timeline_after) sides.append(timeline(title("After", block.after), block.timeline_after, span));
  sides.onmouseover = (event) => {
    const line = event.target.closest(".row")?.dataset.line;
    for (const row of sides.querySelectorAll(".row[data-line]")) row.classList.toggle("same", row.dataset.line === line);
  };
  return [...pipeliningNote(block.pipelining), sides, ...(block.matrix ? heatMap(block) : [])];
}

function blockView(block, rank) {
  const size = counted(block.timeline_before.length, "instruction");
  const aside = saved(block) ? "" : ", faster between its neighbours";
  const outcome = block.timeline_after
    ? element("span", "gain", `${number(block.before)} → ${counted(block.after, "cycle")}${aside}`)
    : element("span", "", `${counted(block.before, "cycle")}, ${VERDICTS[block.verdict]}`);
  const untimed = block.untimed ? `; ${block.untimed} with the default timing` : "";
  const facts = `${block.is_loop ? "loop of " : ""}${size}; lower bound ${number(block.bound)}${untimed}`;
  const summary = element("summary", "", element("b", "", `Line ${block.line}`), outcome, element("span", "note", facts));
  const view = element("details", "", summary);
  const fill = () => view.children.length === 1 && view.append(...blockBody(block));
  view.ontoggle = fill;
  view.open = rank === 0 || (rank < OPEN_BLOCKS && saved(block) > 0);
  if (view.open) fill();
  return view;
}

function showFunction(entry) {
  const figures = `${number(entry.before)} → ${number(entry.after)} cycles in ${counted(entry.blocks.length, "block")}`;
  const legend = element("p", "note", "Timelines:", element("span", "key run"), "issue to result ", element("span", "key stall"), "stall");
  const detail = document.getElementById("detail");
  detail.replaceChildren(
    element("h2", "", entry.name),
    element("p", "note", `${entry.file}: ${figures}; lower bound ${number(entry.bound)}`),
    legend,
  );
  paged(detail, entry.blocks.sort(bySaving), blockView);
  detail.scrollTop = 0;
}

function functionButton(entry) {
  const gain = saved(entry) > 0;
  const figure = report.profile ? share(weighted(entry)) : number(saved(entry));
  const button = element("button", "function",
    element("code", "", entry.name),
    element("span", gain ? "gain" : "note", gain ? `−${figure}` : "0"),
    element("span", "note", entry.file.split("/").pop()),
    element("span", "note", `${percent(entry)}${report.profile ? ` of ${share(entry.weight ?? 0)}` : ""}`));
  button.title = entry.name;
  button.onclick = () => {
    document.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    showFunction(entry);
  };
  return button;
}

function start() {
  const functions = report.files.flatMap(functionsOf).sort(bySaving);
  const blocks = functions.flatMap((entry) => entry.blocks);
  const changed = blocks.filter((block) => block.timeline_after).length;
  const { scheduler, effort, memory, rename, pipeline } = report.options;
  document.getElementById("headline").textContent =
    `${report.cpu}: ${number(report.before)} → ${number(report.after)} simulated cycles, ${percent(report)} saved ` +
    `(${report.model})`;
  document.getElementById("facts").textContent =
    `${number(changed)} of ${counted(blocks.length, "block")} changed in ${counted(report.files.length, "file")}. `
    + `Lower bound ${number(report.bound)}. Each block counts once, and a loop as one iteration. `
    + `Options: --scheduler ${scheduler} --effort ${effort} --memory ${memory}${pipeline ? " --pipeline" : rename ? " --rename" : ""}`;
  if (report.profile) {
    const total = functions.reduce((sum, entry) => sum + weighted(entry), 0);
    document.getElementById("ranking").textContent = `Hot functions, by estimated share of the time saved: ${share(total)} in all`;
  }
  const list = document.getElementById("functions");
  const filter = document.getElementById("filter");
  filter.oninput = () => {
    const wanted = filter.value.toLowerCase();
    const found = functions.filter((entry) => `${entry.name}\n${entry.file}`.toLowerCase().includes(wanted));
    list.replaceChildren(found.length ? "" : element("p", "note", "No function to show."));
    paged(list, found, functionButton);
  };
  filter.oninput();
  list.querySelector(".function")?.click();
}

start();
