import io
from unittest.mock import Mock

import numpy as np
import pytest
from Bio import Phylo

from sctree import Ontology


def edges(source):
    return set(Ontology(source).to_networkx().edges)


@pytest.mark.parametrize(
    "text",
    [
        "[&R] (B,(CD4)T)top;",
        "(B,(CD4)T)top; [the end]",
        "(B[it's [nested], too],[&&NHX:S=1](CD4)[x]T[y]:[z]1)top:0.0;",
        "(\n\tB :-1 ,\n\t( CD4:.5E+2 ) T:\n) top ;\n",
        "(B,,(CD4,())T)top;",
        "((B)B,(CD4)T)top;",
    ],
)
def test_what_the_format_allows(text, tmp_path):
    (tmp_path / "tree.txt").write_text(text)
    assert edges(text) == edges(tmp_path / "tree.txt") == {("top", "B"), ("top", "T"), ("T", "CD4")}


def test_an_unquoted_id_is_not_a_branch_length():
    assert edges("(CL:0000084:1,CL:4023008,B:1000000)top;") == {("top", x) for x in ("CL:0000084", "CL:4023008", "B")}


def test_an_underscore_matches_a_space():
    assert Ontology("(T_cell,B_cell)top;").match(["T cell"]) == ["T_cell"]


@pytest.mark.parametrize("seed", range(4))
def test_trees_that_biopython_writes(seed):
    rng = np.random.default_rng(seed)
    clades = [Phylo.Newick.Clade(name="top")]
    expected = set()
    for number in range(15):
        parent = clades[rng.integers(len(clades))]
        name = f"t{''.join(rng.choice(list('a+/,:;()[]'), 3))} {number}"
        clades.append(Phylo.Newick.Clade(name=name, branch_length=rng.random()))
        parent.clades.append(clades[-1])
        expected.add((parent.name, name))
    text = io.StringIO()
    Phylo.write(Phylo.Newick.Tree(clades[0]), text, "newick")
    assert edges(text.getvalue()) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("(a,b)c;(a,b)d;", "one tree"), ("((a,b)100,(c,d)100);", "support"), ("(" + "a," * 999 + "b)c", "end in ';'")],
    ids=["two trees", "support", "no end"],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        Ontology(text)


def test_a_bug_in_a_reader_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("sctree._ontology.readers.source.read_newick", Mock(side_effect=ValueError("a bug")))
    (tmp_path / "tree.nwk").write_text("(B,T)top;")
    with pytest.raises(ValueError, match=r"^a bug$"):
        Ontology(tmp_path / "tree.nwk")
