from datetime import timedelta

import pytest

from beam_jobs.options import from_flags
from shardsmith.config.load import Flags, load_config
from shardsmith.errors import ConfigError

BASE = "out: built\nsources:\n  - path: raw\n"


def load(tmp_path, text, encoding="utf-8", **flags):
    (tmp_path / "dataset.yaml").write_bytes(text.encode(encoding))
    return load_config(str(tmp_path / "dataset.yaml"), Flags(**flags))


@pytest.mark.parametrize(
    ("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16"), ("\r", "utf-8")]
)
def test_config_is_the_same_however_it_was_saved(tmp_path, newline, encoding):
    text = BASE + "    one_based: yes\nlabels:\n  classes: [007, 2.10, no, é]\nexclude:\n"
    text += "output: {shard_size: 2MiB, seed: 3}\nrunner: {name: DirectRunner, timeout: 90m}\n"
    config = load(tmp_path, text.replace("\n", newline), encoding)
    assert (config.out, config.sources[0].path) == (str(tmp_path / "built"), str(tmp_path / "raw"))
    assert config.labels.classes == ["007", "2.10", "no", "é"]
    assert (config.output.shard_size, config.output.seed, config.sources[0].one_based) == (2 << 20, 3, True)
    assert (config.runner.name, config.runner.timeout) == ("direct", timedelta(minutes=90))


def test_flags_win_and_start_at_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    config = load(tmp_path, BASE, out="here", format="cifar", runner_options={"direct_num_workers": "2"})
    assert (config.out, config.sources[0].format) == (str(tmp_path.parent / "here"), "cifar")
    assert config.runner.options == {"direct_num_workers": "2"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "gtaes: {}\n", "dataset.yaml:4: `gtaes` is not a setting. Did you mean `gates`?"),
        (BASE + "    encodng: gbk\n", ":4: `sources[0].encodng` is not a setting. Did you mean `encoding`?"),
        (BASE + "gates:\n  max_leaked: 5\n", ":5: `gates.max_leaked` is '5': it should be less than or equal to 1"),
        (BASE + "    format: vocc\n", "'voc', 'coco'"),
        (BASE + "    encoding: klingon\n", "not an encoding"),
        (BASE + "    split: all\n", "a split's name"),
        (BASE + "  - path: more\n", "needs a `name` of its own"),
        (BASE + "runner: {timeout: 12}\n", "such as 12h"),
        (BASE + "out: again\n", ":4: `out` is given twice"),
        (BASE + "labels: [a, b]\n", "`labels`: it should hold `name: value` settings"),
        (BASE + "\tname: x\n", "dataset.yaml:4:"),
        (BASE + "name: !!python/object/apply:os.getcwd []\n", "could not determine a constructor"),
        ("sources: [{path: raw}]\n", "`out` is missing"),
        ("", "holds no settings"),
        ("a: " + "[" * 5000, "limits.nesting"),
    ],
    ids=range(15),
)
def test_mistake_is_explained_with_its_place(tmp_path, text, words):
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, text)
    assert words in str(caught.value)


def test_summary_keeps_no_secret(tmp_path):
    text = "out: o\nsources: [{path: 'sftp://me:hunter2@host/raw?sig=hunter2'}]\n"
    text += "runner: {options: {s3_secret_access_key: hunter2}}\n"
    stored = load(tmp_path, text).without_secrets()
    assert "hunter2" not in str(stored)
    assert stored["sources"][0]["path"] == "sftp://host/raw"


def test_stored_settings_lose_a_password_that_has_a_space(tmp_path):
    config = load(tmp_path, "out: out\nsources: [{path: 'ftp://me:two words@127.0.0.1/raw'}]")
    assert config.without_secrets()["sources"][0]["path"] == "ftp://127.0.0.1/raw"


def test_beam_flags_take_the_form_of_the_config():
    flags = ["--a=1", "--b", "2", "--c", "--experiments=x", "--experiments=y=z"]
    assert from_flags(flags) == {"a": "1", "b": "2", "c": True, "experiments": ["x", "y=z"]}
    with pytest.raises(ConfigError, match="Unexpected argument 'out'"):
        from_flags(["out"])
