"""Without its extra, an audit says what to install. `services/test_audit.py` runs real ones."""

import json
import sys

from harness import invoke


def test_missing_extra_is_named_before_anything_is_built(voc, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    config = voc.add("a").put(
        "../dataset.yaml", json.dumps({"out": "out", "sources": [{"path": "raw"}], "audit": True})
    )
    for code, output in (invoke("build", config, "--no-prefect"), invoke("audit", out)):
        assert (code, "pip install 'shardsmith[audit]'" in output) == (2, True)
    assert not out.exists()
