// The scan's plots and tables, and the links between them.

/** A trait's Manhattan and QQ values as traits.py packs them, or null if the page has none. */
async function readTraitPlots({ plots, knee }, trait) {
  const slot = plots.traits.indexOf(trait);
  if (slot < 0) return null;
  const packs = element("packs").content.textContent.split(" ");
  const bytes = await unpack(packs[Math.floor(slot / plots.packTraits)]);
  let next = (slot % plots.packTraits) * (plots.bins.chrom.length + 2 * plots.qqPoints);
  const read = (length, steps) =>
    Array.from({ length }, () => {
      const code = bytes[next] + 256 * bytes[next + bytes.length / 2] - 1;
      next += 1;
      if (code < 0) return null;
      const above = code - knee * steps;
      return above > 0 ? knee * Math.exp(above / plots.logSteps) : code / steps;
    });
  return {
    manhattan: read(plots.bins.chrom.length, plots.manhattanSteps),
    expected: read(plots.qqPoints, plots.qqSteps),
    observed: read(plots.qqPoints, plots.qqSteps),
  };
}

function thinningNote(peaks) {
  if (peaks.pos.length === peaks.total) return "";
  return `Of ${whole(peaks.total)} hits, ${whole(peaks.pos.length)} are drawn: the strongest of any that lie close together.`;
}

async function showGenome(data) {
  const { genome, skyline, peaks, traits } = data;
  // A bin that holds a hit is topped by the hit itself, at its own position.
  const tips = skyline.neg_log10_p.map((value) => (value < data.leastHit ? value : null));
  const points = binPoints(data, genome.bins, tips, (bin, range) => ({
    trait: skyline.trait[bin],
    text: lines(traits.name[skyline.trait[bin]], range, `p = ${pText(tips[bin])}`),
  }));
  await drawManhattan("manhattan", data, points.concat(peakPoints(data, peaks)), {
    bins: genome.bins, values: skyline.neg_log10_p, named: true,
  });
  say("manhattan-note",
    `Bars reach the best test of any trait in each of ${whole(tips.length)} bins, and hits lie at their own positions.`,
    `Dashed line: p = ${pText(data.threshold)}.`,
    data.studyWide && `Dotted line: the study-wide threshold, p = ${pText(data.studyWide)}.`,
    thinningNote(peaks), "Click a point for its trait.");
  if (!data.joint) return;
  element("joint-part").hidden = false;
  await drawManhattan("joint", data, peakPoints(data, data.joint), { studyWide: null });
  say("joint-note", `Variants with a joint p ≤ ${pText(data.leastHit)}: ${whole(data.joint.total)}.`,
    thinningNote(data.joint));
}

function traitTable(data) {
  const { genome, traits } = data;
  const table = new Listing(element("trait-table"), "Search traits", [
    { title: "Trait", values: traits.name, searched: true },
    { title: "Status", values: traits.status },
    { title: "Samples", values: traits.n, number: true },
    ...[
      { title: "Cases", values: traits.cases, number: true },
      { title: "h²", values: traits.h2, number: true, text: (row) => traits.h2[row].toFixed(3) },
    ].filter(({ values }) => values.some((value) => value !== null)),
    { title: "λ", values: traits.lambda_gc, number: true, text: (row) => traits.lambda_gc[row].toFixed(3) },
    { title: "Hits", values: traits.hits, number: true },
    { title: "Best p", values: traits.best, number: true, text: (row) => pText(traits.best[row]) },
    {
      title: "Best region",
      values: traits.bin.map((bin, row) => (traits.best[row] === null ? null : bin)),
      text: (row) => binText(genome, genome.bins, traits.bin[row]),
    },
  ], async (trait) => {
    const plots = await readTraitPlots(data, trait);
    if (table.picked === trait) await showTrait(data, trait, plots);
  });
  table.sort("Best p");
  return table;
}

async function showTrait(data, trait, plots) {
  const { traits, plots: { bins } } = data;
  const tested = traits.best.filter((best) => best !== null).length;
  const limit = data.plots.traits.length < tested &&
    `This page has plots for the ${whole(data.plots.traits.length)} strongest of ${whole(tested)} traits.`;
  element("trait-plots").hidden = !plots;
  if (plots) {
    const points = binPoints(data, bins, plots.manhattan, (bin, range) => ({
      text: lines(range, `−log₁₀ p ≈ ${plots.manhattan[bin].toFixed(1)}`),
    }));
    await drawManhattan("trait-manhattan", data, points, { bins, values: plots.manhattan });
    await drawQq("trait-qq", data, plots);
    say("trait-note", `Left: the trait's best test in each of ${whole(bins.chrom.length)} bins.`,
      "Right: quantiles of all its tests against those expected with no association.", limit);
  } else {
    say("trait-note", traits.best[trait] === null ? `Not tested: ${traits.status[trait]}.` : limit);
  }
  say("trait-name", traits.name[trait]);
}

async function showLoci(data) {
  const { loci, traits, heatMap } = data;
  if (!loci.total) return say("loci-note", `No test reached p ≤ ${pText(data.threshold)}, so there are no loci.`);
  say("loci-note", loci.pos.length < loci.total &&
    `The table lists the ${whole(loci.pos.length)} strongest of ${whole(loci.total)} loci; loci.tsv has all.`);
  element("loci-part").hidden = false;
  const genes = loci.nearest_gene.some(Boolean);
  const table = new Listing(element("locus-table"), "Search loci", [
    { title: "Locus", values: loci.locus },
    {
      title: "Region", values: loci.locus, searched: true,
      text: (row) => rangeText(loci.chrom[row], loci.start[row], loci.end[row]),
    },
    { title: "Lead variant", values: loci.id, searched: true },
    ...(genes ? [{ title: "Nearest gene", values: loci.nearest_gene, searched: true }] : []),
    { title: "Best trait", values: loci.trait.map((trait) => traits.name[trait]), searched: true },
    { title: "Best p", values: loci.neg_log10_p, number: true, text: (row) => pText(loci.neg_log10_p[row]) },
    { title: "Traits", values: loci.n_traits, number: true },
  ], (row) => showLead(data, row));
  table.sort("Best p");
  await table.pick(0);
  await drawHeatMap("heat-map", data);
  element("heat-map").on("plotly_click", ({ points }) => {
    table.pick(heatMap.loci[points[0].x]);
    element("loci").scrollIntoView();
  });
  say("heat-note", "A cell is the trait's strongest clump in the locus; grey means that it has none.",
    heatMap.loci.length < loci.total &&
      `Shown are the ${heatMap.loci.length} strongest of ${whole(loci.total)} loci.`,
    heatMap.traits.length < heatMap.traits_at_loci &&
      `Of the ${whole(heatMap.traits_at_loci)} traits at these loci, ${heatMap.traits.length} are shown: ` +
      "each locus's best, then those with the most loci.");
}

async function showLead(data, row) {
  const { loci } = data;
  const lead = data.leads[row];
  element("lead").hidden = !lead;
  say("lead-name", `${loci.label[row]} across traits`);
  if (!lead) {
    return say("lead-note", `This page has this plot for the ${data.leads.length} strongest loci.`,
      "For any other variant, use manygwas query.");
  }
  await drawLead("lead", data, lead);
  say("lead-note", `The lead variant, at ${loci.chrom[row]}:${whole(loci.pos[row])}.`,
    `A triangle points up where allele ${loci.effect_allele[row]} raises the trait, and down where it lowers it.`,
    lead.trait.length < lead.total && `Shown are the ${whole(lead.trait.length)} strongest of ${whole(lead.total)} tests.`,
    data.hitsOnly && "This run stored only its hits.");
}

async function show(data) {
  await showGenome(data);
  const traits = traitTable(data);
  await traits.pick(traits.rows[0]);
  await showLoci(data);
  for (const id of ["manhattan", "lead"]) {
    element(id).on?.("plotly_click", ({ points }) => {
      traits.pick(points[0].customdata);
      element("traits").scrollIntoView();
    });
  }
}
