"""Accounts for every line of the corrections, and tells the gates which changes are intended."""

from collections import Counter, defaultdict

import pyarrow as pa

from shardsmith.corrections.lines import APPLIED, DONE, STALE, Correction, in_manifest
from shardsmith.io.database import Database
from shardsmith.prepare.spec import BuildSpec
from shardsmith.records import manifest
from shardsmith.rules.dataset import correction_stale
from shardsmith.strings.names import name_of

_GRAVEST_FIRST = (STALE, APPLIED, DONE)
_TEXT = pa.string()


def load_accepted(database: Database) -> None:
    """Fills the table `accepted` with the `accept` corrections of whole samples. A null `rule` stands for all rules.

    The rules that `decide` applies look there.
    """
    rows = (
        (number, one.get("rule"))
        for number, text in database.rows("SELECT id, corrections FROM examined WHERE corrections IS NOT NULL")
        for one in in_manifest(text)
        if one["action"] == "accept" and one.keys().isdisjoint(("object", "box"))
    )
    database.load_rows("accepted", {"id": pa.int64(), "rule": _TEXT}, rows)


def account_for_corrections(database: Database, spec: BuildSpec) -> dict[str, int]:
    """Counts the corrections by outcome, and adds a finding for each stale one.

    A correction is stale if it fails to apply to any one of the written copies of its image.
    """
    if not spec.corrections.by_image:
        return {}
    samples = defaultdict(list)
    for image, number, text in database.rows("""
        SELECT source_sha256, id, corrections FROM samples WHERE corrections IS NOT NULL
        QUALIFY status = 'written' OR NOT bool_or(status = 'written') OVER (PARTITION BY source_sha256)
        ORDER BY sample_id
    """):
        samples[image].append((number, in_manifest(text)))
    left_out = set(database.column("SELECT sample_id FROM examined_findings WHERE rule = 'excluded'"))
    counts, of_samples, of_none = Counter[str](), [], []
    rule, file = correction_stale.rule, name_of(spec.corrections.file)
    for image, own in spec.corrections.by_image.items():
        for at, (line_number, line) in enumerate(zip(*own, strict=True)):
            found = [(number, results[at]) for number, results in samples[image]]
            number, result = min(found, key=lambda one: _GRAVEST_FIRST.index(one[1]["outcome"]), default=(None, {}))
            if not found and (spec.limit or line.sample_id in left_out):
                continue  # The config leaves the sample out, so its image has not been opened.
            counts[outcome := result.get("outcome") or _without_image(line)] += 1
            if outcome == STALE and found:
                message = f"{line}: {result['reason']}"
                of_samples.append((number, rule.name, rule.action.value, file, message, None, str(line_number)))
            elif outcome == STALE:
                message = f"{line}: {line.sample_id or 'the image'} is gone, has changed or is skipped"
                of_none.append((rule.name, rule.action.value, None, file, str(line_number), message, None))
    texts = dict.fromkeys(("rule", "action", "file", "message", "twin_id", "location"), _TEXT)
    database.load_rows("stale_lines", {"id": pa.int64(), **texts}, of_samples)
    database.run("INSERT INTO pair_findings FROM stale_lines")
    database.load_rows("faults", dict.fromkeys(manifest.SCHEMAS["findings"].names, _TEXT), of_none)
    return {outcome: counts[outcome] for outcome in (APPLIED, DONE, STALE)}


def find_intended(database: Database) -> None:
    """Makes the tables `intended` and `taken_over`, of the samples whose changes are explained by corrections.

    A sample in `intended` has a new correction. One in `taken_over` has a correction that the source has just adopted.
    A correction that has gone stale shows that the source has changed under it, and the gates have to see that. They
    also see what a deleted correction undoes, since a bad merge can lose many.
    """
    intended, taken_over = [], []
    for sample_id, *texts in database.rows("""
        SELECT new.sample_id, old.corrections, new.corrections FROM decided AS new LEFT JOIN successors USING (id)
        JOIN old_samples AS old ON old.sample_id = coalesce(old_id, new.sample_id)
        WHERE old.corrections IS DISTINCT FROM new.corrections AND old.source_sha256 = new.source_sha256
    """):
        before, now = (
            {(one["key"], one["outcome"]) for one in in_manifest(text) if one["action"] != "accept"} for text in texts
        )
        known, changed = {key for key, _ in before}, now - before
        if not any(outcome == STALE and key in known for key, outcome in changed):
            intended += [[sample_id]] * any(outcome == APPLIED and key not in known for key, outcome in changed)
            taken_over += [[sample_id]] * any(outcome == DONE and key in known for key, outcome in changed)
    for name, rows in (("intended", intended), ("taken_over", taken_over)):
        database.load_rows(name, {"sample_id": _TEXT}, rows)


def _without_image(line: Correction) -> str:
    return DONE if line.action in ("exclude", "accept") else STALE
