// The studies of a meta-analysis.

function testColumns(tests) {
  return [
    { title: "Trait", values: tests.trait, searched: true },
    { title: "Variant", values: tests.id, searched: true },
    { title: "Position", values: tests.pos, text: (row) => `${tests.chrom[row]}:${whole(tests.pos[row])}`, searched: true },
  ];
}

const pColumn = (title, values) => ({ title, values, number: true, text: (row) => pText(values[row]) });
const effectColumn = (title, values) => ({ title, values, number: true, text: (row) => values[row].toPrecision(3) });

async function show({ extents, bins, differences, replication }) {
  const { axis, at } = chromosomeAxis(extents.map(([chrom, start, end]) => [chrom, end - start + 1]));
  const starts = new Map(extents.map(([chrom, start]) => [chrom, start]));
  const parity = new Map(extents.map(([chrom], number) => [chrom, number % 2]));
  const height = heightScale({ knee: 10, linearUpTo: 50 }, largest(bins.neg_log10_p_het, 8));
  const rows = indices(bins.trait);
  await draw("difference-plot", [{
    type: "scatter",
    mode: "markers",
    x: rows.map((row) => at(bins.chrom[row], bins.pos[row] - starts.get(bins.chrom[row]))),
    y: bins.neg_log10_p_het.map(height.at),
    marker: { size: 5, color: bins.chrom.map((chrom) => DARK[parity.get(chrom)]) },
    text: rows.map((row) =>
      lines(bins.trait[row], bins.id[row], bins.direction[row], `p = ${pText(bins.neg_log10_p_het[row])}`)),
    hoverinfo: "text",
  }], { xaxis: axis, yaxis: height.axis });

  new Listing(element("difference-table"), "Search differences", [
    ...testColumns(differences),
    { title: "Direction", values: differences.direction },
    pColumn("Combined p", differences.neg_log10_p),
    pColumn("p of the difference", differences.neg_log10_p_het),
    { title: "I²", values: differences.i2, number: true, text: (row) => `${differences.i2[row].toFixed(0)}%` },
  ], () => {}).sort("p of the difference");

  if (!replication) return;
  new Listing(element("replication-table"), "Search loci", [
    ...testColumns(replication),
    effectColumn("Discovery effect", replication.discovery_beta),
    pColumn("Discovery p", replication.discovery_neg_log10_p),
    effectColumn("Effect", replication.beta),
    pColumn("p", replication.neg_log10_p),
    { title: "Direction", values: replication.direction },
    { title: "Replicated", values: replication.replicated.map((verdict, row) => ({ true: "yes", false: "no" })[verdict] ?? replication.status[row]) },
  ], () => {}).sort("Discovery p");
  say("replication-note", "Replicated: the same direction in the other studies together, at a one-sided p of 0.05 over the number of tests.",
    replication.trait.length < replication.total && `These are the ${whole(replication.trait.length)} strongest of ${whole(replication.total)}.`);
}
