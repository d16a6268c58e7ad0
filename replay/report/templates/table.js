// The episode table: filtering, sorting, paging and selection. It renders one page of rows at a time.

const PAGE_ROWS = 12;
const error = (key, kind, statistic) => (episode) => spread(episode[key], kind)?.[statistic];
const causeKinds = (episode) => episode.causes?.map((index) => data.causes[index][0]).join(", ");
const warningCount = (episode) => data.shared[episode.warnings].length || null;
const isFitted = (episode) => data.shared[episode.evidence][0]?.startsWith("response");
const COLUMNS = [
  { title: "#", style: "number", value: (e) => e.position },
  { title: "Episode", style: "name", value: (e) => e.id, cell: nameAndTask },
  { title: "Verdict", value: (e) => e.rank, cell: (e) => verdictLabel(e.verdict) },
  { title: "Cause", value: causeKinds },
  { title: "Warnings", style: "number", value: warningCount, isError: true },
  { title: "Diverges", about: "at step", style: "number", value: (e) => e.divergence },
  ...[
    ["End effector", "largest error, mm", error("openLoop", "eef_position_mm", "max")],
    ["Object", "largest error, mm", error("openLoop", "object_position_mm", "max")],
    ["One step", "median error, mm", error("oneStep", "eef_position_mm", "median")],
    ...["rad", "deg", "units"].map((unit) => [
      "Joints",
      `largest error, ${unit}`,
      (e) => (isFitted(e) ? error("openLoop", `joint_${unit}`, "max")(e) : null),
    ]),
  ].map(([title, about, value]) => {
    const cell = (e) => formatError(value(e));
    return { title, about, value, style: "number", isError: true, cell };
  }),
  { title: "Reason", style: "reason", value: (e) => e.reason },
].filter((column) => episodes.some((episode) => column.value(episode) != null));

const view = {
  verdicts: new Set(),
  cause: null,
  column: COLUMNS.find((column) => column.title === "Verdict"),
  direction: 1,
  listed: episodes,
  first: 0,
  chosen: null,
};
const verdictButtons = [...document.querySelectorAll("[data-verdict]")];
const causeButtons = [...document.querySelectorAll("[data-cause]")];
const collator = new Intl.Collator("en", { numeric: true });

function nameAndTask({ id, position, task }) {
  const link = element("a", { href: `#${position}` }, id);
  return element("div", {}, link, task ? element("small", { title: task }, task) : "");
}

function searchText(episode) {
  const { id, verdict, reason, task, warnings } = episode;
  const texts = [id, verdict, reason, task, causeKinds(episode), ...data.shared[warnings]];
  return (episode.searchText ??= texts.join("\n").toLowerCase());
}

function filtered() {
  const text = byId("search").value.trim().toLowerCase();
  return episodes.filter(
    (episode) =>
      (!view.verdicts.size || view.verdicts.has(episode.verdict)) &&
      (view.cause === null || episode.causes?.includes(view.cause)) &&
      (!text || searchText(episode).includes(text)),
  );
}

/** Sorts by the selected column. Empty cells go last in either direction; ties stay worst first. */
function sorted(list) {
  const compare = (a, b) => {
    if (a == null || b == null) return (a == null) - (b == null);
    return view.direction * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };
  const keyed = list.map((episode) => [view.column.value(episode), episode]);
  return keyed.sort(([a], [b]) => compare(a, b)).map(([, episode]) => episode);
}

const addressOf = (episode) => location.href.split("#")[0] + (episode ? `#${episode.position}` : "");

function isNamedExactly({ id }) {
  return `/${id}`.toLowerCase().endsWith(`/${byId("search").value.trim().toLowerCase()}`);
}

function refreshList() {
  const list = sorted(filtered());
  const named = byId("search").value.trim() ? list.filter(isNamedExactly) : [];
  view.listed = [...new Set([...named, ...list])];
  view.first = 0;
  if (!(named.length ? named : list).includes(view.chosen)) {
    showEpisode((view.chosen = view.listed[0]));
  }
  byId("absent").hidden = true;
  history.replaceState(null, "", addressOf(view.chosen));
  showTable();
}

/** Shows an episode. The focus stays on `button` if that was pressed, and can be again. */
function choose(episode, button) {
  if (episode !== view.chosen) {
    history.pushState(null, "", addressOf(episode));
    showEpisode((view.chosen = episode));
  }
  const index = view.listed.indexOf(episode);
  view.first = index - (index % PAGE_ROWS);
  byId("absent").hidden = true;
  showTable();
  (button && !button.disabled ? button : byId("episode")).focus({ preventScroll: true });
  byId("episode").scrollIntoView();
}

function row(episode) {
  const cells = COLUMNS.map(({ style = "", value, cell }) => {
    const content = (cell ?? value)(episode) ?? "–";
    const title = style === "reason" ? content : "";
    return element("td", { className: style, title }, content);
  });
  const onclick = (event) => {
    event.preventDefault();
    choose(episode);
  };
  return element("tr", { onclick, ariaCurrent: String(episode === view.chosen) }, ...cells);
}

function showTable() {
  const { listed, first } = view;
  const shown = listed.slice(first, first + PAGE_ROWS);
  document.querySelector("tbody").replaceChildren(...shown.map(row));
  document.querySelectorAll("th").forEach((heading, index) => {
    const order = view.direction > 0 ? "ascending" : "descending";
    heading.ariaSort = COLUMNS[index] === view.column ? order : null;
  });
  const isFiltered = view.verdicts.size || view.cause !== null || byId("search").value;
  const [from, to, total] = [first + 1, first + shown.length, listed.length].map(formatCount);
  const range = `${from} to ${to} of ${total}`;
  const isWorstFirst = view.column?.title === "Verdict" && view.direction > 0;
  byId("range").textContent = listed.length
    ? range + (isFiltered ? " that match" : "") + (isWorstFirst ? ", worst first" : "")
    : "No episode matches.";
  byId("clear").hidden = !isFiltered;
  byId("pager").hidden = listed.length <= PAGE_ROWS;
  byId("earlier").disabled = first === 0;
  byId("later").disabled = first + PAGE_ROWS >= listed.length;
  byId("stepper").hidden = listed.length < 2;
  byId("before").disabled = view.chosen === listed[0];
  byId("after").disabled = view.chosen === listed.at(-1);
  verdictButtons.forEach((b) => (b.ariaPressed = view.verdicts.has(b.dataset.verdict)));
  causeButtons.forEach((b) => (b.ariaPressed = Number(b.dataset.cause) === view.cause));
}

function heading(column) {
  const onclick = () => {
    view.direction = column === view.column ? -view.direction : column.isError ? -1 : 1;
    view.column = column;
    refreshList();
  };
  const label = [element("b", {}, column.title), element("small", {}, column.about ?? "")];
  const button = element("button", { onclick }, ...label);
  return element("th", { className: column.style ?? "", scope: "col" }, button);
}

function clearFilters() {
  view.verdicts.clear();
  view.cause = null;
  byId("search").value = "";
}

function turnPage(pages) {
  view.first += pages * PAGE_ROWS;
  showTable();
}

function followUrlHash() {
  const episode = episodes.find(({ position }) => `#${position}` === location.hash);
  const wanted = location.hash.slice(1);
  if (!view.listed.includes(episode)) clearFilters();
  if (episode) showEpisode((view.chosen = episode));
  refreshList();
  if (episode) choose(episode);
  else if (wanted) showAbsent(wanted);
}

function showAbsent(wanted) {
  showEpisode((view.chosen = undefined));
  history.replaceState(null, "", `#${wanted}`);
  byId("absent").textContent = `The link names episode ${wanted}, which is not in this report.`;
  byId("absent").hidden = false;
  showTable();
  byId("absent").scrollIntoView();
}

async function copyLink() {
  try {
    await navigator.clipboard.writeText(location.href);
    byId("copied").textContent = "Copied.";
  } catch {
    byId("copied").textContent = `Copy this: ${location.href}`;
  }
}

for (const button of verdictButtons) {
  button.onclick = () => {
    if (!view.verdicts.delete(button.dataset.verdict)) view.verdicts.add(button.dataset.verdict);
    refreshList();
  };
}
for (const button of causeButtons) {
  button.onclick = () => {
    const cause = Number(button.dataset.cause);
    const wasChosen = cause === view.cause;
    clearFilters();
    view.cause = wasChosen ? null : cause;
    refreshList();
    byId("episodes").scrollIntoView();
  };
}
byId("search").oninput = refreshList;
byId("clear").onclick = () => {
  clearFilters();
  refreshList();
};
byId("earlier").onclick = () => turnPage(-1);
byId("later").onclick = () => turnPage(1);
byId("before").onclick = () => choose(view.listed[view.listed.indexOf(view.chosen) - 1], byId("before"));
byId("after").onclick = () => choose(view.listed[view.listed.indexOf(view.chosen) + 1], byId("after"));
byId("link").onclick = copyLink;
byId("logarithmic").onchange = () => showErrors(view.chosen);
addEventListener("hashchange", followUrlHash);

document.querySelector("thead tr").append(...COLUMNS.map(heading));
followUrlHash();
