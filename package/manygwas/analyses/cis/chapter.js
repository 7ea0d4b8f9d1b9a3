// Cis windows.

const SHARE_NAMES = { he_h2_adjusted: "Haseman-Elston h²", en_r2: "Held-out R²", bslmm_pve: "BSLMM PVE" };

async function show(cis) {
  const { axis, at } = chromosomeAxis(cis.ends);
  const rows = indices(cis.trait);
  const height = heightScale({ knee: 10, linearUpTo: 50 }, largest(cis.best_neg_log10_p, 8));
  await draw("cis-genome", [{
    type: "scatter",
    mode: "markers",
    x: rows.map((row) => at(cis.chrom[row], cis.start[row])),
    y: cis.best_neg_log10_p.map(height.at),
    marker: { size: 5, color: cis.q.map((q) => (significant(q) ? ACCENT : PALE[0])) },
    text: rows.map((row) =>
      lines(cis.trait[row], cis.best_id[row], `p = ${pText(cis.best_neg_log10_p[row])}`, qText(cis.q[row]))),
    hoverinfo: "text",
  }], { xaxis: axis, yaxis: height.axis });
  say("cis-genome-note", "Each trait's best cis variant, at the trait's position; red is q ≤ 0.05.",
    rows.length < cis.total && `The plot and the table have the ${whole(rows.length)} strongest of ${whole(cis.total)}.`);

  const shares = Object.keys(cis.counts);
  element("cis-shares").hidden = !shares.length;
  if (shares.length) {
    await draw("cis-shares", shares.map((name, number) => ({
      type: "scatter", mode: "lines", name: SHARE_NAMES[name], x: cis.edges, y: [...cis.counts[name], 0],
      line: { shape: "hv", color: [DARK[0], ACCENT, GREY][number] },
    })), {
      showlegend: true,
      legend: { x: 1, xanchor: "right" },
      xaxis: { ...AXIS, ticks: "outside", title: { text: "Share of the trait's variance" } },
      yaxis: { ...AXIS, ticks: "outside", rangemode: "tozero", title: { text: "Traits" } },
    });
    say("cis-shares-note", "All traits. Estimates are not clipped; those beyond the axis count at its ends.");
  }
  new Listing(element("cis-table"), "Search traits", [
    { title: "Trait", values: cis.trait, searched: true },
    { title: "Position", values: cis.start, text: (row) => `${cis.chrom[row]}:${whole(cis.start[row])}`, searched: true },
    { title: "Variants", values: cis.n_variants, number: true },
    { title: "Best variant", values: cis.best_id, searched: true },
    { title: "Best p", values: cis.best_neg_log10_p, number: true, text: (row) => pText(cis.best_neg_log10_p[row]) },
    { title: "q", values: cis.q, number: true, text: (row) => qText(cis.q[row]).slice(4) },
    ...shares.map((name) => (
      { title: SHARE_NAMES[name], values: cis[name], number: true, text: (row) => fixed(cis[name][row]) })),
  ], () => {}).sort("Best p");
}
