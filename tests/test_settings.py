from planted import QUICK, blobs

import sctree


def test_debug_adds_the_stages_of_training(caplog, monkeypatch):
    sctree.tl.hdtree(blobs([30, 30]), **QUICK)
    assert "Encoder" not in caplog.text
    monkeypatch.setattr(sctree.settings, "verbosity", "debug")
    sctree.tl.hdtree(blobs([30, 30]), **QUICK)
    assert "Encoder: 12 steps" in caplog.text
