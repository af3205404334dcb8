# Copy this file to the folder in which you ran `shardsmith demo`.
# Try it once with `shardsmith build nightly.yaml`, then leave `shardsmith serve nightly.yaml` running.
# Paths start at this file. Either may be gs:// or s3:// instead.
out: datasets/shapes
sources:
  - path: shardsmith-demo/raw
    format: voc

labels:
  classes: [circle, square, triangle]   # any other label is a fault

# A build that fails one of these is refused, and the last good version stays current.
gates: {max_quarantined: 0.05, max_shrink: 0.1, max_class_drift: 0.2}

schedule: {cron: "0 2 * * *", timezone: UTC}
retention: {keep_last: 14, min_age: 7d}
notify: {webhook_env: DATASET_WEBHOOK}
