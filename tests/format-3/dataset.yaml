name: birds
sources: [{path: raw, metadata: sites.csv}]
out: out
splits: {train: 0.6, val: 0.4}
gates: {max_quarantined: 0.5}
corrections: corrections.jsonl
