"""Judges each picture's focus and exposure against those of its source, before any split is assigned."""

from shardsmith.decide.copies import apply_sample_rules
from shardsmith.io.database import Database
from shardsmith.rules import registry
from shardsmith.rules.base import RuleSettings

_LEAST_PICTURES = 20
_MEASURES = ("sharpness", "highlights", "shadows")


def judge_quality(database: Database, settings: RuleSettings) -> None:
    quartiles = ", ".join(f"quantile_disc({name}, [0.25, 0.75]) AS {name}_quartiles" for name in _MEASURES)
    database.run(f"""
        CREATE VIEW scored AS
        SELECT id, sample_id, source, brightness, sharpness,
            brightness + 2 * contrast AS highlights, 1 - brightness + 2 * contrast AS shadows
        FROM examined WHERE status = 'written' AND brightness IS NOT NULL;
        CREATE TABLE usual_scores AS
        SELECT source, {quartiles} FROM scored GROUP BY source HAVING count(*) >= {_LEAST_PICTURES};
    """)
    apply_sample_rules(database, registry.QUALITY, "FROM scored JOIN usual_scores USING (source)", settings)
