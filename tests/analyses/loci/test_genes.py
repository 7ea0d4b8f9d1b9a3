import gzip

import pytest

from manygwas import InputError
from manygwas.analyses.loci.genes import Genes, check_genes


def gtf(*rows):
    return "#!genome-build x\n" + "".join(
        f"{chrom}\tsource\t{kind}\t{start}\t{end}\t.\t+\t.\t{about}\n"
        for chrom, kind, start, end, about in rows
    )


FILES = {
    "bed": "track name=genes\nchr1\t100\t200\tA\t0\t+\t100\t200\t0\nchr1\t300\t400\tB b\n",
    "gtf": gtf(
        ("1", "gene", 101, 200, 'gene_id "G1"; gene_name "A";'),
        ("1", "exon", 240, 260, 'gene_id "G3";'),
        ("1", "gene", 301, 400, 'gene_id "B b";'),
    ),
    "exons.gtf": gtf(
        ("1", "exon", 190, 200, 'gene_id "A";'),
        ("1", "exon", 101, 110, 'gene_id "A";'),
        ("1", "exon", 301, 400, 'gene_id "B b";'),
    ),
    "gff3": gtf(
        ("1", "chromosome", 1, 9000, "ID=chromosome:1"),
        ("1", "gene", 101, 200, "ID=G1;Name=A"),
        ("1", "ncRNA_gene", 301, 400, "ID=G2;Name=B%20b"),
    )
    + "##FASTA\n>1\nACGT\n",
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", FILES)
def test_every_format_gives_the_same_distances(tmp_path, ending, pack):
    (path := tmp_path / f"genes.{ending}").write_bytes(pack(FILES[ending].encode()))
    check_genes(path)
    genes = Genes(path, ["1"], 22)
    found = [genes.nearest("1", pos) for pos in (100, 101, 150, 200, 201, 251)]
    assert found == [("A", 1), ("A", 0), ("A", 0), ("A", 0), ("A", 1), ("B b", 50)]


@pytest.mark.parametrize("chrom", ["X", "XY", "PAR1", "PAR2"])
def test_pseudoautosomal_variants_lie_on_x(tmp_path, chrom):
    (path := tmp_path / "genes.bed").write_text("23 10 20 SHOX\n")
    assert Genes(path, [chrom], 22).nearest(chrom, 15) == ("SHOX", 0)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("1\t1\t5\tA\n1\t7\t9\n", "line 2: it has no name"),
        ("chrom\tstart\tend\tname\n", "holds no gene"),
        ("1\t1\t5\tA\n1\tx\t9\tB\n", "line 2, column 2: 'x' is not a finite number"),
        ("1\t9\t5\tA\n", "line 1: 'A' runs from '9' to '5'"),
        (FILES["gtf"] + "1\tsource\tgene\t5\n", "line 5: it has 4 columns"),
        (gtf(("1", "gene", 1, 2, ".")), "line 2: the gene has no gene_name"),
        ("# nothing\n", "holds no gene"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, text, problem):
    (path := tmp_path / "genes.txt").write_text(text)
    with pytest.raises(InputError, match=f"genes.txt.*{problem}"):
        check_genes(path)


def test_a_missing_file_and_one_of_other_chromosomes_are_refused(tmp_path):
    with pytest.raises(InputError, match="there is no file"):
        check_genes(path := tmp_path / "genes.bed")
    path.write_text("NC_000001.11\t1\t5\tA\n")
    with pytest.raises(InputError, match=r"shares no chromosome.*'NC_000001.11'.*'1'"):
        Genes(path, ["1"], 22)
