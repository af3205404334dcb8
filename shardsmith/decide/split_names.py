"""Finds the samples whose source has misspelled the name of their split, before any split is assigned."""

import pyarrow as pa

from shardsmith.decide.copies import apply_sample_rules
from shardsmith.io.database import Database
from shardsmith.prepare.spec import BuildSpec
from shardsmith.rules import registry
from shardsmith.strings import names

# A split that is larger than both is taken to be meant, as `cal` for calibration is beside `val`.
_FEW_SAMPLES, _LARGEST_SHARE = 2, 0.25


def judge_split_names(database: Database, spec: BuildSpec) -> None:
    sources = [one.layout.source for one in spec.sources.values()]
    database.load_rows("split_words", dict.fromkeys(("word", "split"), pa.string()), names.SPLIT_WORDS.items())
    database.run(
        "CREATE VIEW claimed_splits AS SELECT id, sample_id, source, status, unnest(claims) AS split FROM examined"
    )
    database.run(
        f"""
        CREATE TABLE misspelled_splits AS
        WITH sizes AS (
            SELECT source, split, count(*) AS size FROM claimed_splits GROUP BY ALL
            -- Training samples that `resplit` hands to `splits` have lost their claims.
            UNION ALL SELECT source, 'train', count(*) FROM examined
            WHERE claims = [] AND list_contains($resplit::TEXT[], source) GROUP BY ALL
        )
        SELECT rare.source, rare.split, min(words.split) AS usual_split
        FROM sizes AS rare
        JOIN split_words AS words ON damerau_levenshtein(rare.split, word) = 1 OR starts_with(word, rare.split)
        LEFT JOIN sizes AS usual ON usual.source = rare.source AND usual.split = words.split
        WHERE NOT list_contains($meant::TEXT[], rare.split) AND NOT regexp_full_match(rare.split, word || '[0-9a-c]')
            AND (rare.size <= {_FEW_SAMPLES} OR rare.size <= {_LARGEST_SHARE} * usual.size)
        GROUP BY ALL
        """,
        resplit=[one.name for one in sources if isinstance(one.resplit, list) and "train" in one.resplit],
        meant=[
            *names.SPLIT_WORDS,
            *spec.splits.shares,
            *spec.splits.frozen,
            *(one.split for one in sources if one.split),
        ],
    )
    samples = "FROM claimed_splits JOIN misspelled_splits USING (source, split) WHERE status != 'skipped'"
    apply_sample_rules(database, registry.SPLIT_NAMES, samples, spec.rules)
