"""Asks the manifests three questions, and opens no image: `python query_manifests.py OUT`."""

import sys

import pyarrow.compute as pc

import shardsmith


def main(out: str) -> None:
    dataset = shardsmith.open(out)
    samples, objects, findings = (dataset.table(name) for name in ("samples", "objects", "findings"))

    print("Objects by split and class:")
    written = objects.filter(~pc.field("dropped")).drop_columns("fields")  # PyArrow cannot join a struct column.
    written = written.join(samples.select(["sample_id", "split"]), "sample_id")
    counts = written.group_by(["split", "label"]).aggregate([([], "count_all")])
    for row in counts.sort_by([("split", "ascending"), ("label", "ascending")]).to_pylist():
        print(f"  {row['split']:<8}{row['label']:<20}{row['count_all']:>8,}")

    print("Boxes that were clipped on the right:")
    for row in written.filter(pc.field("raw_xmax") > pc.field("xmax")).to_pylist():
        print(f"  {row['sample_id']}: {row['raw_xmax']:g} to {row['xmax']:g}")

    print("Why samples were quarantined:")
    for row in findings.filter(pc.field("action") == "quarantined").to_pylist():
        print(f"  {row['file']}: {row['rule']}, {row['message']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
