// Unpacks what page_data.py wrote. Text from a dataset only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const episodes = data.episodes; // worst first
episodes.forEach((episode, rank) => (episode.rank = rank));

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const verdictLabel = (verdict) => element("span", { className: `verdict ${verdict}` }, verdict);
const formatCount = (value) => value.toLocaleString("en");
const SMALLEST_ERROR = 0.0001;

function formatError(error) {
  if (error == null) return "–";
  return error < SMALLEST_ERROR ? `<${SMALLEST_ERROR}` : String(Number(error.toPrecision(3)));
}

/** Returns the median, maximum and arm or object of one kind of channel, if it was compared. */
function spread(rows, kind) {
  const row = rows.find(([names]) => data.shared[names][0] === kind);
  return row && { part: data.shared[row[0]][1], median: row[1], max: row[2] };
}

/** Decodes a non-negative float16. NaN becomes null. */
function fromFloat16(bits) {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return null;
  return exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14;
}

function unpackCurves(episode) {
  if (!episode.curves) return null;
  const [kinds, rows, strideRows, packed] = episode.curves;
  const view = new DataView(Uint8Array.from(atob(packed), (c) => c.charCodeAt(0)).buffer);
  const length = Math.ceil(rows / strideRows);
  let read = 0;
  const next = () => Array.from({ length }, () => fromFloat16(view.getUint16(2 * read++, true)));
  const [openLoop, oneStep] = data.shared[kinds].map(
    (measured) => new Map(measured.map((kind) => [kind, next()])),
  );
  return { rows, strideRows, openLoop, oneStep };
}
