# Talisman's study pipeline. Settings are in params.yaml.
vars:
  # The link in .talisman/bin serves when no environment is activated.
  - stage: env PATH="$PATH:.talisman/bin" talisman stage

stages:
  # Hashes the dataset's files and each stage's installed code, which DVC could not watch cheaply.
  fingerprint:
    cmd: ${stage} fingerprint
    always_changed: true
    outs:
      - data/fingerprints: {cache: false, persist: true}

  # DVC deletes a stage's outs, so where people keep data of their own they are files, not folders.
  ingest:
    cmd: ${stage} ingest
    deps:
      - data/fingerprints/ingest
      - data/fingerprints/dataset.parquet
    outs:
      - data/dataset/images.parquet
      - data/dataset/boxes.parquet
      - data/classes.json

  split:
    matrix:
      seed: ${seeds}
    cmd: ${stage} split --seed ${item.seed}
    deps:
      - data/fingerprints/split
      - data/dataset/images.parquet
      - data/dataset/boxes.parquet
    params: [targets, split]
    outs:
      - data/s${item.seed}/pool.parquet
      - data/s${item.seed}/query
      - data/s${item.seed}/test
      - data/s${item.seed}/truth
      - runs/s${item.seed}/r0/labeled

  train-seed:
    matrix:
      seed: ${seeds}
    cmd: ${stage} train --seed ${item.seed}
    deps:
      - data/fingerprints/train
      - data/fingerprints/detector
      - data/classes.json
      - runs/s${item.seed}/r0/labeled
    params: [precision, train]
    outs:
      - runs/s${item.seed}/r0/model.pth
      - runs/s${item.seed}/r0/model.py

  evaluate-seed:
    matrix:
      seed: ${seeds}
    cmd: ${stage} evaluate --seed ${item.seed}
    deps:
      - data/fingerprints/evaluate
      - data/fingerprints/detector
      - data/s${item.seed}/test
      - runs/s${item.seed}/r0/labeled
      - runs/s${item.seed}/r0/model.pth
    params: [precision, targets, evaluate]
    outs:
      - runs/s${item.seed}/r0/detections.parquet
    metrics:
      - runs/s${item.seed}/r0/metrics.json
    plots:
      - runs/s${item.seed}/r0/class_ap.json: &class_ap {template: bar_horizontal, x: ap, y: class}

  embed:
    matrix: &each_round
      seed: ${seeds}
      strategy: ${strategies}
      after: ${rounds}
    cmd: ${stage} embed --seed ${item.seed} --strategy ${item.strategy} --round ${item.after.n}
    deps:
      - data/fingerprints/embed
      - data/fingerprints/detector
      - data/fingerprints/backbone
      - data/s${item.seed}/pool.parquet
      - data/s${item.seed}/query
      - runs/s${item.seed}/${item.strategy}/${item.after.prev}/labeled
      - runs/s${item.seed}/${item.strategy}/${item.after.prev}/model.pth
    params: [precision, embed]
    outs:
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/embeddings.json

  select:
    matrix: *each_round
    cmd: ${stage} select --seed ${item.seed} --strategy ${item.strategy} --round ${item.after.n}
    deps:
      - data/fingerprints/select
      - data/s${item.seed}/test/images.parquet
      - data/s${item.seed}/pool.parquet
      - data/s${item.seed}/query
      - runs/s${item.seed}/${item.strategy}/${item.after.prev}/labeled
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/embeddings.json
    params: [targets, select]
    outs:
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/picks.parquet

  label:
    matrix: *each_round
    cmd: ${stage} label --seed ${item.seed} --strategy ${item.strategy} --round ${item.after.n}
    deps:
      - data/fingerprints/label
      - data/s${item.seed}/truth
      - runs/s${item.seed}/${item.strategy}/${item.after.prev}/labeled
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/picks.parquet
    params: [targets]
    outs:
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/labeled
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/yield.json

  train:
    matrix: *each_round
    cmd: ${stage} train --seed ${item.seed} --strategy ${item.strategy} --round ${item.after.n}
    deps:
      - data/fingerprints/train
      - data/fingerprints/detector
      - data/classes.json
      - runs/s${item.seed}/${item.strategy}/${item.after.prev}/model.pth
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/labeled
    params: [precision, train, retrain]
    outs:
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/model.pth
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/model.py

  evaluate:
    matrix: *each_round
    cmd: ${stage} evaluate --seed ${item.seed} --strategy ${item.strategy} --round ${item.after.n}
    deps:
      - data/fingerprints/evaluate
      - data/fingerprints/detector
      - data/s${item.seed}/test
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/labeled
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/yield.json
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/model.pth
    params: [precision, targets, evaluate]
    outs:
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/detections.parquet
    metrics:
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/metrics.json
    plots:
      - runs/s${item.seed}/${item.strategy}/r${item.after.n}/class_ap.json: *class_ap
