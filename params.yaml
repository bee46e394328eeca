# A Talisman study. After a change, `dvc repro` or `talisman run` reruns only what depends on it.
version: 1

dataset: data/demo          # labels in any supported format; relative to this file, or absolute
targets: [motorcycle]       # CLASS, or CLASS@ATTRIBUTE=VALUE
seeds: [0]
strategies: [gcmi, random]
rounds:                     # to add one: {n: 3, prev: r2}
  - {n: 1, prev: ../r0}
  - {n: 2, prev: r1}

device: auto                # auto, cpu or cuda
precision: auto             # auto: half precision where the hardware is fast at it; or fp32

detector:
  config: faster_rcnn_dinov2_192   # one of Talisman's by name, or an MMDetection config file
  checkpoint:               # weights for round 0 to start from; empty: the config's backbone
  backend: mmdet            # or a detector and trainer that a plug-in adds

split:
  common_objects: 100       # in the seed set, per common class
  rare_objects: 1           # ... per target, and as many again of its class outside its slice
  query_objects: 5          # per target
  min_images: 0             # tops up a seed set that crowded scenes would keep tiny
  test_fraction: 0.2        # if the dataset has no test split

train:                      # from scratch
  epochs: 4                 # empty: the config's own schedule
  lr_scale: 1.0             # times the config's learning rate
  processes: 1              # above 1: distributed, one per GPU

retrain:                    # after each selection
  start: previous           # previous: continue from the last round's weights; scratch: as `train`
  epochs: 2
  lr_scale: 0.7
  repeat_new: 4             # how often an epoch shows each newly labelled image

embed:
  embedder: dinov2          # or detector, the paper's features
  model: vit_small_patch14_dinov2.lvd142m   # for dinov2: a timm model, or a folder with one
  text_model: google/siglip2-base-patch16-224   # for words: a SigLIP model, or a folder with one
  image_size: 560           # for dinov2: the longest side; smaller images are not enlarged
  regions: grid             # for dinov2: grid, or detector (round 0's proposals)
  regions_kept:             # per image; empty: 60 for dinov2, 100 for detector

store:
  location:                 # a folder or s3:// URL for the vectors; empty: .talisman/store
  ray_address:              # embed on this Ray cluster

select:
  budget: 20                # images a round
  words: false              # search by words too, such as the targets' names: a 1.5 GB download
  eta: 1.0                  # the weight of relevance in flmi, flvmi, flcmi and logdetmi
  grow_query: true          # newly labelled target objects join the query
  duplicate_threshold: 0.8  # lower passes over more; empty: no duplicate control
  caps: {}                  # most picks a round per video or attribute value, as in {video: 2}
  min_similarity:           # pick nothing that resembles the query less than this, such as 0.15
  prefer_misses:            # true: rank lower what the model finds already
  matcher:                  # whitened or cosine; empty: the one that suits the embedder

evaluate:
  interpolation: area       # area, 11-point or 101-point
