"""Finds the samples whose source has misspelled the name of their split, before any split is assigned."""

import pyarrow as pa

from shardsmith.decide.copies import apply_sample_rules
from shardsmith.io.database import Database
from shardsmith.prepare.spec import BuildSpec
from shardsmith.rules import registry
from shardsmith.strings import names

_LARGEST_SHARE = 0.25  # A larger split is taken to be meant, as `cal` for calibration is beside `val`.


def judge_split_names(database: Database, spec: BuildSpec) -> None:
    database.load_rows("split_words", dict.fromkeys(("word", "split"), pa.string()), names.SPLIT_WORDS.items())
    sources = [one.layout.source for one in spec.sources.values()]
    resplit = ((one.name, split) for one in sources if isinstance(one.resplit, list) for split in one.resplit)
    database.load_rows("resplit", dict.fromkeys(("source", "split"), pa.string()), resplit)
    database.run(f"""
        CREATE VIEW claimed_splits AS SELECT id, sample_id, source, status, unnest(claims) AS split FROM examined;
        CREATE TABLE misspelled_splits AS
        WITH sizes AS (
            SELECT source, split, count(*) AS size FROM claimed_splits GROUP BY ALL
            -- The samples of a split that `resplit` names have lost their claims.
            UNION ALL SELECT source, split, count(*) FROM examined JOIN resplit USING (source) WHERE claims = []
            GROUP BY ALL
        )
        SELECT source, rare.split, arg_max(usual.split, (usual.size, usual.split)) AS usual_split
        FROM sizes AS usual JOIN split_words USING (split) JOIN sizes AS rare USING (source)
        WHERE rare.split NOT IN (SELECT split FROM split_words) AND rare.size <= {_LARGEST_SHARE} * usual.size
            AND (damerau_levenshtein(rare.split, word) = 1 OR starts_with(word, rare.split))
            AND NOT regexp_full_match(rare.split, word || '[0-9a-c]')
        GROUP BY ALL
    """)
    samples = "FROM claimed_splits JOIN misspelled_splits USING (source, split) WHERE status != 'skipped'"
    apply_sample_rules(database, registry.SPLIT_NAMES, samples, spec.rules)
