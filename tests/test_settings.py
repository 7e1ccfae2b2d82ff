import pytest
from planted import QUICK, blobs

import sctree


@pytest.mark.parametrize(
    ("name", "value", "error", "match"),
    [
        ("verbosity", "quiet", ValueError, "'warning', 'info', 'debug', not 'quiet'"),
        ("bfloat16", "True", ValueError, "True, False, not 'True'"),
        ("verbose", "debug", AttributeError, "verbose"),
    ],
)
def test_a_wrong_setting_is_refused(name, value, error, match):
    with pytest.raises(error, match=match):
        setattr(sctree.settings, name, value)


def test_debug_adds_the_stages_of_training(caplog, monkeypatch):
    sctree.tl.hdtree(blobs([30, 30]), **QUICK)
    assert "Encoder" not in caplog.text
    monkeypatch.setattr(sctree.settings, "verbosity", "debug")
    sctree.tl.hdtree(blobs([30, 30]), **QUICK)
    assert "Encoder: 12 steps" in caplog.text
