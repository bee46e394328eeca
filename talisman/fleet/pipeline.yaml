# Talisman's fleet pipeline. Settings are in params.yaml.
# No stage writes to ledger/ or batches/: `talisman nightly` and `talisman run` do that, outside DVC.
vars:
  # The link in .talisman/bin serves when no environment is activated.
  - stage: env PATH="$PATH:.talisman/bin" talisman stage

stages:
  # Hashes the datasets' files and each stage's installed code, which DVC could not watch cheaply.
  fingerprint:
    cmd: ${stage} fingerprint
    always_changed: true
    outs:
      - data/fingerprints: {cache: false, persist: true}

  # Scans the inbox and copies out the ledger's present state.
  snapshot:
    cmd: ${stage} snapshot
    always_changed: true
    deps:
      - data/fingerprints
    outs:
      - data/snapshot: {cache: false, persist: true}

  # DVC deletes a stage's outs, so where people keep data of their own they are files, not folders.
  ingest:
    cmd: ${stage} ingest
    deps:
      - data/fingerprints/ingest
      - data/fingerprints/query.parquet
      - data/fingerprints/labeled.parquet
      - data/fingerprints/holdout.parquet
      - data/fingerprints/misses.parquet
    outs:
      - data/query/images.parquet
      - data/query/boxes.parquet
      - data/labeled/images.parquet
      - data/labeled/boxes.parquet
      - data/holdout/images.parquet
      - data/holdout/boxes.parquet
      - data/misses/images.parquet
      - data/misses/boxes.parquet

  query:
    cmd: ${stage} query
    deps:
      - data/fingerprints/query
      - data/fingerprints/detector
      - data/query/images.parquet
      - data/query/boxes.parquet
      - data/labeled/images.parquet
      - data/labeled/boxes.parquet
      - data/holdout/images.parquet
      - data/holdout/boxes.parquet
      - data/misses/images.parquet
      - data/misses/boxes.parquet
      - data/snapshot/labeled-predictions.parquet
    params: [precision, targets]
    outs:
      - data/examples/images.parquet
      - data/examples/boxes.parquet
      - data/targets.json
      - data/classes.json

  # Or runs `own_training.command`, if there is one.
  train:
    cmd: ${stage} train
    deps:
      - data/fingerprints/train
      - data/fingerprints/detector
      - data/labeled/images.parquet
      - data/labeled/boxes.parquet
      - data/holdout/images.parquet
      - data/holdout/boxes.parquet
      - data/snapshot/labels
    params: [precision, train, retrain]
    outs:
      - runs/model

  evaluate:
    cmd: ${stage} evaluate
    deps:
      - data/fingerprints/evaluate
      - data/fingerprints/detector
      - data/labeled/images.parquet
      - data/labeled/boxes.parquet
      - data/holdout/images.parquet
      - data/holdout/boxes.parquet
      - data/examples/images.parquet
      - data/examples/boxes.parquet
      - data/targets.json
      - data/snapshot/labeled-predictions.parquet
      - runs/model
    params: [precision, targets, evaluate]
    metrics:
      - runs/metrics.json

  embed:
    cmd: ${stage} embed
    deps:
      - data/fingerprints/embed
      - data/fingerprints/detector
      - data/fingerprints/backbone
      - data/examples/images.parquet
      - data/examples/boxes.parquet
      - data/snapshot/pool.parquet
      - data/snapshot/model.json
    params: [precision, embed, strategy]
    outs:
      - runs/embeddings.json

  select:
    cmd: ${stage} select
    deps:
      - data/fingerprints/select
      - data/examples/images.parquet
      - data/examples/boxes.parquet
      - data/targets.json
      - data/labeled/images.parquet
      - data/labeled/boxes.parquet
      - data/holdout/images.parquet
      - data/holdout/boxes.parquet
      - data/snapshot
      - runs/embeddings.json
    params: [select, strategy]
    outs:
      - runs/picks.parquet
      - runs/examples.json
