// Shows the selected episode: its facts, video, error curves and notes.

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const MEASURES = [
  { key: "openLoop", name: "Open loop", line: { color: colour("blue"), width: 2.5 } },
  { key: "oneStep", name: "One step", line: { color: colour("orange"), width: 1.5 } },
];

// It names another folder, so that the run does not replace this report and its keep.txt.
const commandForOne = ({ position }) => `${data.verify} --episodes ${position} --out episode-${position}`;

function showEpisode(episode) {
  byId("episode").hidden = !episode;
  byId("video").replaceChildren();
  byId("copied").textContent = "";
  if (!episode) return;
  const heading = document.querySelector("#episode h2");
  heading.replaceChildren(element("bdi", {}, episode.id), " ", verdictLabel(episode.verdict));
  showFacts(episode);
  showVideo(episode);
  showErrors(episode);
  showLists(episode);
}

function showFacts(episode) {
  const yesOrNo = (isSolved) => (isSolved == null ? "unknown" : isSolved ? "yes" : "no");
  const [logged, replayed] = episode.success;
  const [step, ...between] = episode.contact ?? [];
  const facts = [
    ["Reason", episode.reason],
    ...(episode.causes ?? []).map((index) => ["Cause", data.causes[index][1]]),
    ["Why it drifts", episode.drift],
    ...data.shared[episode.warnings].map((warning) => ["Warning", warning]),
    ["Task", episode.task],
    ["Evidence", data.shared[episode.evidence][0]],
    ["Original", episode.source],
    ["Converted", episode.conversion],
    ["Length", episode.steps && `${formatCount(episode.steps)} step${episode.steps > 1 ? "s" : ""}`],
    ["First divergence", episode.divergence == null ? null : `step ${episode.divergence}`],
    ["Contact before it", episode.contact && `step ${step}: ${between.join(" and ")}`],
    [
      "Task solved",
      (logged ?? replayed) == null
        ? null
        : `in the log: ${yesOrNo(logged)}; in the replay: ${yesOrNo(replayed)}`,
    ],
    [
      "Video",
      episode.video || !episode.openLoop.length
        ? null
        : `No video was drawn. To draw one, run: ${commandForOne(episode)} --videos all`,
    ],
  ];
  const pair = ([label, text]) => (text ? [element("dt", {}, label), element("dd", {}, text)] : []);
  byId("facts").replaceChildren(...facts.flatMap(pair));
}

function showVideo({ video }) {
  byId("video").hidden = !video;
  if (!video) return;
  const link = element("a", { href: video }, video.split("/").pop());
  const caption = element("figcaption", {}, link);
  const player = video.endsWith(".gif")
    ? element("img", { src: video, alt: "The replay" })
    : element("video", { src: video, controls: true, muted: true, preload: "metadata" });
  player.onerror = () => {
    player.remove();
    caption.append(` cannot be played. It should be at ${video}, relative to this page.`);
  };
  byId("video").append(player, caption);
}

function showLists(episode) {
  const list = (title, explanation, notes) =>
    element(
      "div",
      { hidden: !notes.length },
      element("h3", {}, title),
      element("p", { className: "quiet" }, explanation),
      element("ul", {}, ...notes.map((note) => element("li", {}, note))),
    );
  byId("lists").replaceChildren(
    list("Assumed", "The dataset does not state these.", data.shared[episode.assumed]),
    list(
      "Allowances",
      "These steps passed only because a threshold was widened.",
      data.shared[episode.allowances],
    ),
    list("Not checked", "The verdict says nothing about these.", data.shared[episode.unchecked]),
  );
}

function showErrors(episode) {
  const curves = unpackCurves(episode);
  const tolerances = new Map(data.shared[episode.tolerances]);
  const kinds = data.kinds.filter(([kind]) => MEASURES.some((m) => spread(episode[m.key], kind)));
  byId("errors").hidden = !kinds.length;
  byId("legend").hidden = byId("scale").hidden = !curves;
  const hideKey = (name, isHidden) =>
    (document.querySelector(`#legend .${name}`).parentNode.hidden = isHidden);
  hideKey("one-step", !episode.oneStep.length);
  hideKey("divergence", episode.divergence == null);
  byId("resolution").textContent = chartHint(episode, curves);

  document.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  const figures = kinds.map(([kind, title, unit]) =>
    element("figure", {}, caption(episode, kind, title, unit, tolerances.get(kind))),
  );
  byId("charts").replaceChildren(...figures);
  if (!curves) return;
  kinds.forEach(([kind, , unit], index) => {
    const plot = figures[index].appendChild(element("div", { className: "plot" }));
    plot.dataset.kind = kind;
    draw(plot, curves, kind, unit, tolerances.get(kind), episode.divergence);
  });
}

function chartHint(episode, curves) {
  if (!curves) {
    return `This page has no curves for this episode. To get them, run: ${commandForOne(episode)}`;
  }
  const zoom = "Drag to zoom, double-click to go back.";
  if (curves.strideRows === 1) return zoom;
  return `${zoom} Each point is the largest error of ${curves.strideRows} steps.`;
}

function caption(episode, kind, title, unit, tolerance) {
  const [firstSpread] = MEASURES.map(({ key }) => spread(episode[key], kind)).filter(Boolean);
  const toleranceText = tolerance ? `tolerance ${tolerance} ${unit}` : "no tolerance";
  const lines = MEASURES.flatMap(({ key, name }) => {
    const errors = spread(episode[key], kind);
    if (!errors) return [];
    const [median, max] = [errors.median, errors.max].map(formatError);
    return [element("small", {}, `${name}: median ${median}, largest ${max} ${unit}`)];
  });
  const leavesTolerance = spread(episode.openLoop, kind)?.max > tolerance;
  const flag = leavesTolerance ? element("mark", {}, "leaves tolerance") : "";
  const about = element("small", {}, `${firstSpread.part} · ${toleranceText}`);
  return element("figcaption", {}, element("b", {}, title), " ", flag, about, ...lines);
}

// Plotly reads markup in its labels, so it is given no text from the dataset.
function draw(plot, curves, kind, unit, tolerance, divergence) {
  const { rows, strideRows } = curves;
  const isLogarithmic = byId("logarithmic").checked;
  const traces = MEASURES.filter(({ key }) => curves[key].has(kind)).map(({ key, name, line }) => {
    // A point that stands for several rows is drawn across them, from its first to its last.
    const points = curves[key].get(kind).flatMap((error, index) => {
      const first = index * strideRows;
      const ends = new Set([first, Math.min(first + strideRows, rows) - 1]);
      return [...ends].map((row) => ({ row, error }));
    });
    const floor = isLogarithmic ? SMALLEST_ERROR : 0;
    return {
      name,
      line,
      mode: "lines",
      x: points.map(({ row }) => row),
      y: points.map(({ error }) => (error == null ? null : Math.max(error, floor))),
      text: points.map(({ error }) => formatError(error).replace("<", "&lt;")),
      hovertemplate: `%{text} ${unit}`,
    };
  });

  const top = Math.max(tolerance ?? 0, 10 * SMALLEST_ERROR, ...traces.flatMap((t) => t.y));
  const shapes = [];
  if (tolerance) {
    const line = { color: colour("quiet"), width: 1.5, dash: "dash" };
    shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: tolerance, y1: tolerance, line });
  }
  if (divergence != null) {
    const line = { color: colour("ink"), width: 1.5, dash: "dot" };
    shapes.push({ type: "line", yref: "paper", y0: 0, y1: 1, x0: divergence, x1: divergence, line });
  }
  const axis = { gridcolor: colour("wash"), zeroline: false };
  const layout = {
    shapes,
    showlegend: false,
    hovermode: "x unified",
    font: { family: "system-ui, sans-serif", size: 11, color: colour("quiet") },
    margin: { l: 66, r: 8, t: 6, b: 36 },
    xaxis: {
      ...axis,
      title: { text: "step", standoff: 4 },
      range: [0, rows - 1],
      spikedash: "solid", // a dotted pointer could be mistaken for the first divergence
      spikethickness: 1,
    },
    yaxis: {
      ...axis,
      fixedrange: true,
      title: { text: unit, standoff: 4 },
      ...(isLogarithmic ? logAxis(top) : { range: [-0.02 * top, 1.08 * top] }),
    },
  };
  const config = { displayModeBar: false, responsive: true, doubleClick: "reset", showTips: false };
  Plotly.newPlot(plot, traces, layout, config);
}

function logAxis(top) {
  const [low, high] = [Math.log10(SMALLEST_ERROR), Math.log10(top)];
  const powers = Array.from({ length: Math.ceil(high - low) + 1 }, (_, index) => low + index);
  const tickvals = powers.map((power) => Number(`1e${Math.round(power)}`));
  const ticktext = tickvals.map((value, index) => (index ? "" : "≤") + value);
  return { type: "log", range: [low - 0.15, high + 0.3], tickvals, ticktext };
}
