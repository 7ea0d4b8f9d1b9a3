// The plots. Every trace is SVG, so they need no graphics card and export as vectors.
"use strict";

const DARK = ["#1f4e79", "#5b9bc8"];
const PALE = ["#9db4cb", "#c3daea"];
const ACCENT = "#c2452d";
const GREY = "#66707a";
const P_LABEL = "−log<sub>10</sub> <i>p</i>";
const AXIS = { showgrid: false, zeroline: false, showline: true, linecolor: GREY, automargin: true };

/** Plotly reads tags and entities in every label. */
const literal = (text) => text.replace(/[&<>$%]/g, (letter) => `&#${letter.charCodeAt(0)};`);
const lines = (...texts) => texts.filter(Boolean).map(literal).join("<br>");
const largest = (values, least) => values.reduce((a, b) => Math.max(a, b ?? 0), least);

function short(name) {
  const letters = [...name];
  if (letters.length <= 32) return literal(name);
  return literal(`${letters.slice(0, 16).join("")}…${letters.slice(-15).join("")}`);
}

function draw(id, traces, layout) {
  const common = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#1c2530" },
    margin: { l: 56, r: 8, t: 22, b: 52 },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: "#fff", bordercolor: GREY, font: { color: "#1c2530" }, align: "left" },
  };
  return Plotly.react(id, traces, { ...common, ...layout }, {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: { format: "svg", filename: id },
  });
}

/** As in axes.py: logarithmic above the knee, if the highest point is far above it. */
function heightScale({ knee, linearUpTo }, top, label = P_LABEL) {
  const folds = top > linearUpTo;
  const at = (value) => (folds && value > knee ? knee * (1 + Math.log10(value / knee)) : value);
  const axis = { ...AXIS, ticks: "outside", range: [0, 1.1 * at(top)], title: { text: label } };
  if (folds) {
    const ticks = [0, 5];
    for (let power = 10; power < 10 * top; power *= 10) {
      ticks.push(...(top < 2000 ? [1, 2, 5] : [1]).map((step) => step * power));
    }
    Object.assign(axis, { tickvals: ticks.map(at), ticktext: ticks.map(whole) });
    axis.title.text += `<br><sup>log scale above ${knee}</sup>`;
  }
  return { at, axis };
}

function rule(y, color, dash) {
  return { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color, dash, width: 1 } };
}

function thresholds(data, at, studyWide = data.studyWide) {
  const rules = [rule(at(data.threshold), ACCENT, "4px,3px")];
  return studyWide ? [...rules, rule(at(studyWide), GREY, "1px,3px")] : rules;
}

const place = (genome, chrom, pos) => genome.origin[chrom] + genome.scale * pos;

/** From each chromosome's name and length: an axis with them side by side. */
function chromosomeAxis(ends) {
  const origins = new Map();
  const length = ends.reduce((sum, [chrom, end]) => (origins.set(chrom, sum), sum + end), 0);
  const at = (chrom, pos) => origins.get(chrom) + pos;
  return {
    at,
    axis: {
      ...AXIS, range: [0, 1.01 * length], title: { text: "Chromosome" },
      ticktext: ends.map(([chrom]) => literal(chrom)), tickvals: ends.map(([chrom, end]) => at(chrom, end / 2)),
    },
  };
}

function dots(points, at, marker) {
  return {
    type: "scatter",
    mode: "markers",
    x: points.map((point) => point.x),
    y: points.map((point) => at(point.value)),
    text: points.map((point) => point.text),
    customdata: points.map((point) => point.trait),
    hoverinfo: "text",
    marker,
  };
}

/** Each bin as a bar up to its best test. */
function skyline(genome, bins, values, at, parity) {
  const [x, y] = [[], []];
  values.forEach((value, bin) => {
    const chrom = bins.chrom[bin];
    if (value === null || chrom % 2 !== parity) return;
    const [left, right] = [bins.start[bin], bins.end[bin] + 1].map((pos) => place(genome, chrom, pos));
    x.push(left, left, right, right);
    y.push(0, at(value), at(value), 0);
  });
  const line = { width: 0, simplify: false };
  return { type: "scatter", mode: "lines", x, y, line, fill: "tozeroy", fillcolor: PALE[parity], hoverinfo: "skip" };
}

function genomeAxis(genome, pixels) {
  const ticks = [];
  genome.centre.forEach((centre, chrom) => {
    const last = ticks.at(-1);
    const room = ticks.length ? (centre - genome.centre[last]) * pixels : Infinity;
    if (room > 4.5 * (genome.names[chrom].length + (genome.names[last] ?? "").length)) ticks.push(chrom);
  });
  return {
    ...AXIS,
    range: [-0.005, 1.005],
    title: { text: "Chromosome", standoff: 6 },
    tickangle: 0,
    tickvals: ticks.map((chrom) => genome.centre[chrom]),
    ticktext: ticks.map((chrom) => short(genome.names[chrom])),
  };
}

/** The names of the strongest loci, where they do not run into each other. */
function locusNames({ genome, loci }, at, pixels) {
  const names = [];
  for (const row of indices(loci.pos).slice(0, 20)) {
    const name = loci.nearest_gene[row] || loci.label[row];
    const half = (3.6 * Math.min(name.length, 32)) / pixels;
    const peak = place(genome, genome.names.indexOf(loci.chrom[row]), loci.pos[row]);
    const x = Math.min(Math.max(peak, half), 1 - half);
    if (names.every((other) => Math.abs(x - other.x) > half + other.half)) {
      names.push({ x, half, y: at(loci.neg_log10_p[row]), text: short(name) });
    }
  }
  return names.map(({ x, y, text }) => ({ x, y, text, showarrow: false, yshift: 12, font: { size: 10.5 } }));
}

/** `points` have a chromosome's number, x, a value and a text. Bars need `bins` and `values`. */
function drawManhattan(id, data, points, { bins, values = [], named, studyWide = data.studyWide }) {
  const least = largest(values, Math.max(data.threshold, studyWide ?? 0));
  const { at, axis } = heightScale(data, largest(points.map((point) => point.value), least));
  const traces = bins ? [0, 1].map((parity) => skyline(data.genome, bins, values, at, parity)) : [];
  for (const parity of [0, 1]) {
    for (const strong of [false, true]) {
      const own = points.filter(
        (point) => point.chrom % 2 === parity && point.value >= data.threshold === strong);
      traces.push(dots(own, at, { color: DARK[parity], size: strong ? 6 : 3.5 }));
    }
  }
  const pixels = element(id).clientWidth - 70;
  return draw(id, traces, {
    xaxis: genomeAxis(data.genome, pixels),
    yaxis: axis,
    shapes: thresholds(data, at, studyWide),
    annotations: named ? locusNames(data, at, pixels) : [],
  });
}

function binPoints({ genome }, bins, values, describe) {
  return indices(values).filter((bin) => values[bin] !== null).map((bin) => ({
    chrom: bins.chrom[bin],
    x: place(genome, bins.chrom[bin], (bins.start[bin] + bins.end[bin]) / 2),
    value: values[bin],
    ...describe(bin, binText(genome, bins, bin)),
  }));
}

function peakPoints({ genome, traits }, peaks) {
  return peaks.pos.map((pos, row) => {
    const [chrom, trait, value] = [peaks.chrom[row], peaks.trait[row], peaks.neg_log10_p[row]];
    const variant = `${peaks.id[row]} at ${genome.names[chrom]}:${whole(pos)}`;
    const text = lines(traits.name[trait], variant, `p = ${pText(value)}`);
    return { chrom, x: place(genome, chrom, pos), value, trait, text };
  });
}

function drawQq(id, data, { expected, observed }) {
  const reach = largest(expected, 1);
  const { at, axis } = heightScale(data, largest(observed, reach), `Observed ${P_LABEL}`);
  const points = indices(expected).filter((row) => observed[row] !== null).map((row) => ({
    x: expected[row],
    value: observed[row],
    text: `expected ${expected[row]?.toFixed(2)}, observed ${observed[row].toFixed(2)}`,
  }));
  const line = { color: ACCENT, width: 1, dash: "4px,3px" };
  return draw(id, [dots(points, at, { color: DARK[0], size: 5 })], {
    xaxis: { ...AXIS, ticks: "outside", range: [0, 1.05 * reach], title: { text: `Expected ${P_LABEL}` } },
    yaxis: axis,
    shapes: [{ type: "line", x0: 0, y0: 0, x1: reach, y1: at(reach), line }],
  });
}

function drawLead(id, data, lead) {
  const { name } = data.traits;
  const top = largest(lead.neg_log10_p, Math.max(data.threshold, data.studyWide ?? 0));
  const { at, axis } = heightScale(data, top);
  const points = lead.trait.map((trait, row) => {
    const [value, beta, se] = [lead.neg_log10_p[row], lead.beta[row], lead.se[row]];
    const effect = `beta = ${beta?.toPrecision(3)}, se = ${se?.toPrecision(3)}`;
    return { x: trait + 1, value, trait, beta, text: lines(name[trait], effect, `p = ${pText(value)}`) };
  });
  const trace = dots(points, at, {
    symbol: points.map(({ beta }) => (beta < 0 ? "triangle-down" : "triangle-up")),
    color: points.map(({ beta }) => (beta < 0 ? DARK[0] : ACCENT)),
    size: points.map(({ value }) => (value >= data.threshold ? 11 : 7)),
    opacity: 1,
    line: { width: 0 },
  });
  const named = [];
  for (const point of points.slice(0, 30).filter(({ value }) => value >= data.threshold)) {
    const apart = (other) =>
      Math.abs(other.x - point.x) > 0.2 * name.length ||
      Math.abs(at(other.value) - at(point.value)) > 0.08 * at(top);
    if (named.length < 8 && named.every(apart)) named.push(point);
  }
  const few = name.length <= 60;
  const ticks = few
    ? { tickvals: name.map((_, row) => row + 1), ticktext: name.map(short), tickangle: -90, tickfont: { size: 10 } }
    : { title: { text: "Traits, in the order of traits.tsv" }, ticks: "outside", tickformat: ",d" };
  return draw(id, [{ ...trace, cliponaxis: false }], {
    xaxis: { ...AXIS, ...ticks, range: [-0.01 * name.length, 1.01 * name.length + 1] },
    yaxis: axis,
    shapes: thresholds(data, at),
    annotations: named.map(({ x, value, trait }) => {
      const side = x > name.length / 2 ? { xanchor: "right", xshift: -6 } : { xanchor: "left", xshift: 6 };
      return { x, y: at(value), text: short(name[trait]), showarrow: false, font: { size: 11 }, ...side };
    }),
  });
}

function drawHeatMap(id, { heatMap, loci, traits, threshold }) {
  const values = heatMap.neg_log10_p;
  const low = Math.max(threshold, 0.1);
  const high = largest(values.flat(), 2 * low);
  const ticks = [0, 1, 2, 3].map((step) => low * (high / low) ** (step / 3));
  const [rows, columns] = [heatMap.traits.map((row) => traits.name[row]), heatMap.loci.map((row) => loci.label[row])];
  const [left, bottom] = [rows, columns].map(
    (names) => 24 + 7.5 * Math.min(32, largest(names.map((name) => name.length), 4)));
  const cell = Math.max(rows.length, columns.length) > 20 ? 18 : 26;
  const labels = (names) => ({
    ...AXIS, showline: false, ticks: "", tickvals: indices(names), ticktext: names.map(short),
    tickfont: { size: 11 }, ticklabelstandoff: 4,
  });
  const trace = {
    type: "heatmap",
    z: values.map((row) => row.map((value) => (value === null ? null : Math.log(value)))),
    text: values.map((row, y) => row.map((value, x) => lines(rows[y], columns[x], value && `p = ${pText(value)}`))),
    hoverinfo: "text",
    hoverongaps: false,
    xgap: 1,
    ygap: 1,
    zmin: Math.log(low),
    zmax: Math.log(high),
    colorscale: [[0, "#a9cfe5"], [0.5, "#3f82b8"], [1, "#0d2747"]],
    colorbar: {
      title: { text: P_LABEL, side: "right" }, thickness: 12, outlinewidth: 0, lenmode: "pixels", len: 150,
      y: 1, yanchor: "top",
      tickvals: ticks.map(Math.log),
      ticktext: ticks.map((tick) => (tick < 100 ? tick.toFixed(1) : whole(Math.round(tick)))),
    },
  };
  return draw(id, [trace], {
    width: left + 120 + Math.max(cell * columns.length, 80),
    height: bottom + 26 + Math.max(cell * rows.length, 130),
    margin: { l: left, r: 120, t: 26, b: bottom },
    plot_bgcolor: "#f1f3f5",
    xaxis: { ...labels(columns), tickangle: -90 },
    yaxis: { ...labels(rows), autorange: "reversed" },
  });
}
