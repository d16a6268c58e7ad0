// Unpacks what page_data.py wrote. Text from a dataset only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const episodes = data.episodes; // worst first
episodes.forEach((episode, rank) => (episode.rank = rank));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const verdictLabel = (verdict) => element("span", { className: `verdict ${verdict}` }, verdict);
const count = (value) => value.toLocaleString("en");
const SMALLEST_ERROR = 0.0001;

function amount(error) {
  if (error == null) return "–";
  return error < SMALLEST_ERROR ? `<${SMALLEST_ERROR}` : String(Number(error.toPrecision(3)));
}

/** The median, the maximum and the owner of one kind of channel, if it was compared. */
function spread(rows, kind) {
  const row = rows.find(([names]) => data.shared[names][0] === kind);
  return row && { part: data.shared[row[0]][1], median: row[1], max: row[2] };
}

/** A float16 that is not negative; null for NaN. */
function fromHalf(bits) {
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
  const next = () => Array.from({ length }, () => fromHalf(view.getUint16(2 * read++, true)));
  const [openLoop, oneStep] = data.shared[kinds].map(
    (own) => new Map(own.map((kind) => [kind, next()])),
  );
  return { rows, strideRows, openLoop, oneStep };
}
