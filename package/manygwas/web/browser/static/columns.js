// The page's data, and the columns of each table.
"use strict";

const DATA = pageData();
const FLANK = 250_000;
for (const [name, about] of Object.entries(DATA.described ?? {})) described.set(name, about);

const spanOf = (chrom, start, end) => `${chrom}:${Math.max(1, Math.round(start))}-${Math.round(end)}`;
const placeText = (chrom, pos) => `${chrom}:${whole(pos)}`;
const variantName = ({ id, chrom, pos }) => (id === "." ? placeText(chrom, pos) : id);
const storedAlleles = (row) => (row.alignment === "turned" ? [row.effect_allele, row.other_allele] : [row.other_allele, row.effect_allele]);
const variantKey = (row) => [row.chrom, row.pos, ...storedAlleles(row)].filter(Boolean).join(":");
const variantLink = (row) => link("variant", { id: row.id === "." ? variantKey(row) : row.id });
const studyText = (study) => (DATA.studies.length > 1 ? `, in ${study}` : "");

/** Around a variant, which is the one for LD, and wide enough for most of any locus that it leads. */
function regionLink(row, traits) {
  const [start, end] = [Math.max(row.start ?? row.pos, row.pos - 8 * FLANK), Math.min(row.end ?? row.pos, row.pos + 8 * FLANK)];
  const lead = row.id && (row.id === "." ? variantKey(row) : row.id);
  return link("region", { at: spanOf(row.chrom, start - FLANK, end + FLANK), trait: traits, lead });
}

const text = (title, key, more) => ({ title, key, optional: true, ...more });
const count = (title, key, more) => text(title, key, { number: true, ...more });
const real = (title, key, digits, more) => count(title, key, { text: (row) => (digits ? fixed(row[key], digits) : precise(row[key])), ...more });
const pValue = (title = "p", key = "neg_log10_p") => count(title, key, { text: (row) => pText(row[key]), inverted: true });
const Q = count("q", "q", { text: (row) => qText(row.q).slice(4), sort: "q" });
const traitCell = (title, ending = "") => text(title, `trait${ending}`, {
  text: (row) => row[`label${ending}`],
  aside: (row) => row[`label${ending}`] !== row[`trait${ending}`] && row[`trait${ending}`],
  link: (row) => link("trait", { name: row[`trait${ending}`] }),
  sort: `label${ending}`,
});
const placeCell = (traits) => text("Position", "pos", {
  text: (row) => placeText(row.chrom, row.pos), link: (row) => DATA.scanned && regionLink(row, traits(row)), sort: "chrom,pos",
});
const stretch = (title, traits) => ({ ...placeCell(traits), title, text: (row) => rangeText(row.chrom, row.start, row.end) });
const variantCell = (title) => text(title, "id", { text: variantName, link: (row) => DATA.scanned && variantLink(row) });
const [STUDY, TRAIT, STATUS] = [text("Study", "study"), traitCell("Trait"), text("Status", "status")];
const CATEGORY = text("Category", "category", { sort: "category,-neg_log10_p", minor: true });
const allele = (key) => text("Effect allele", key, { aside: (row) => row.alignment === "turned" && "(turned)" });
const effect = (key) => real("Beta", key, 0, { text: (row) => precise(row[key]) + (row.alignment === "unknown" ? " (not aligned)" : "") });
const [ALLELE, BETA, SE] = [allele("effect_allele"), effect("beta"), real("SE", "se")];
const FURTHER = [pValue("Interaction p", "neg_log10_p_int"), pValue("Joint p", "neg_log10_p_joint")];
const OF_LOCUS = [text("Found by", "test"), ...FURTHER, count("Locus", "locus", { sort: "locus" }), count("Shadow of locus", "shadow_of")];
const [DIRECTION, HETEROGENEITY] = [text("Direction", "direction", { blank: "" }), [pValue("Heterogeneity p", "neg_log10_p_het"), real("I²", "i2", 1)]];
const REPLICATED = text("Replicated", "replicated", { text: (row) => (row.replicated ? "yes" : "no"), sort: "-replicated" });
const ownTrait = (row) => row.trait;
const bestOf = (row) => ({ chrom: row.chrom, pos: row.best_pos, id: row.best_id, effect_allele: row.best_effect_allele, other_allele: row.best_other_allele });

const COLUMNS = {
  tests: [
    TRAIT, CATEGORY, variantCell("Variant"), pValue(), BETA, SE, ALLELE, real("Frequency", "eaf"), count("n", "n"), placeCell(ownTrait),
    ...FURTHER, DIRECTION, ...HETEROGENEITY, text("Method", "method"),
  ],
  traits: [
    TRAIT, { ...CATEGORY, sort: "category" }, STATUS, count("Samples", "n"), count("Cases", "cases"), real("h²", "h2", 3),
    real("λ", "lambda_gc", 3), count("Hits", "hits"), pValue("Best p", "best_neg_log10_p"),
  ],
  descriptions: [text("Trait", "trait"), text("Label", "label"), text("Category", "category")],
  loci: [
    variantCell("Lead variant"), traitCell("Best trait"), pValue("Best p"), stretch("Region", () => null),
    text("Nearest gene", "nearest_gene", { link: (row) => link("gene", { name: row.nearest_gene }) }), count("Traits", "n_traits"), ...OF_LOCUS,
  ],
  clumps: [
    TRAIT, CATEGORY, variantCell("Lead variant"), pValue(), BETA, SE, ALLELE, stretch("Region", ownTrait), count("Hits", "n_variants"),
    ...OF_LOCUS,
  ],
  sets: [
    TRAIT, variantCell("Best variant"), real("PIP", "pip", 3), placeCell(ownTrait), count("Set", "set"), count("Variants", "size"),
    real("Purity", "purity", 2), real("log₁₀ BF", "log10_bf", 1),
  ],
  pips: [TRAIT, variantCell("Variant"), placeCell(ownTrait), real("PIP", "pip", 3), count("Set", "set")],
  coloc: [
    traitCell("Trait", "1"), traitCell("With", "2"), real("H4", "h4", 3), real("H3", "h3", 3),
    placeCell((row) => [row.trait1, row.trait2]), count("Set", "set1"), count("With its set", "set2"),
  ],
  heritability: [
    TRAIT, { ...CATEGORY, sort: "category" }, text("Method", "method"), real("h²", "h2", 3), real("SE", "se", 3), pValue(),
    real("Intercept", "intercept", 3), real("Liability h²", "h2_liability", 3), count("SNPs", "n_snps"), STATUS,
  ],
  correlations: [
    traitCell("Trait", "1"), traitCell("With", "2"), real("rg", "rg", 3), real("SE", "se", 3), pValue(), Q,
    text("Method", "method"), STATUS,
  ],
  partitioned: [
    TRAIT, text("Annotation", "annotation"), real("Enrichment", "enrichment", 2), real("SE", "enrichment_se", 2),
    count("q", "enrichment_q", { text: (row) => qText(row.enrichment_q).slice(4), sort: "enrichment_q" }),
    real("Share of h²", "prop_h2", 3), real("Share of SNPs", "prop_snps", 3), real("Coefficient z", "coefficient_z", 2), STATUS,
  ],
  cis: [
    TRAIT, text("Group", "group", { minor: true }), Q, text("Window", "window_start", {
      text: (row) => rangeText(row.chrom, row.window_start, row.window_end), sort: "chrom,start",
      link: (row) => DATA.scanned && link("region", { at: spanOf(row.chrom, row.window_start, row.window_end), trait: row.trait }),
    }),
    text("Best variant", "best_id", { text: (row) => variantName(bestOf(row)), link: (row) => DATA.scanned && variantLink(bestOf(row)) }),
    allele("best_effect_allele"), effect("best_beta"), real("SE", "best_se"), pValue("p", "best_neg_log10_p"),
    count("Storey's q", "storey_q", { text: (row) => qText(row.storey_q).slice(4), sort: "storey_q" }),
    real("h²", "he_h2_adjusted", 3), real("Held-out R²", "en_r2", 3), STATUS,
  ],
  independent: [TRAIT, count("Rank", "rank", { sort: "rank" }), variantCell("Variant"), pValue(), BETA, SE, ALLELE, placeCell(ownTrait)],
  heterogeneity: [TRAIT, variantCell("Variant"), ...HETEROGENEITY, DIRECTION, pValue("Combined p"), BETA, SE, ALLELE, placeCell(ownTrait)],
  replication: [
    TRAIT, variantCell("Variant"), REPLICATED, pValue("Discovery p", "discovery_neg_log10_p"),
    real("Discovery beta", "discovery_beta"), pValue(), BETA, SE, ALLELE, DIRECTION, placeCell(ownTrait), STATUS,
  ],
};

/** The table of a kind, in the element of that name. `without` names columns that the page makes plain. */
function tableOf(kind, { id = kind, values = {}, without = [], columns = COLUMNS[kind], ...more } = {}) {
  if (!element(id)) return null;
  const shown = [STUDY, ...columns].filter(({ key }) => !without.includes(key));
  const all = { study: DATA.studies, labels: true, ...values };
  // One study's rows are already in this order, which saves sorting millions.
  const sort = DATA.studies.length > 1 && DATA.strongest[kind] ? `-${DATA.strongest[kind]}` : "";
  return new PagedTable(id, { source: `api/tables/${kind}`, size: 10, sort, columns: shown, values: all, ...more });
}

addEventListener("unhandledrejection", ({ reason }) => complain(reason));
