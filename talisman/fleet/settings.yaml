# A Talisman fleet workspace. Paths are relative to this file, or absolute.
version: 1

inbox:
  location: inbox           # the folder or s3:// URL that fills with images and clips
  sidecar:                  # a CSV or Parquet table of attributes, with a `file` column
  only: {}                  # candidates must have these attributes, as in {camera: [front]}
  frame_seconds: 1.0        # between the frames taken from a clip

# What to look for. Any of these, or several:
query:                      # a label file whose boxes are the examples, or a folder of crops
text: []                    # words, such as [a bus at night]
targets: []                 # CLASS or CLASS@ATTRIBUTE=VALUE, with examples from `labeled`
misses:                     # labelled data; what the model misses in it are the examples

labeled:                    # the labelled data you have: trained on, and never picked
holdout:                    # labelled data to score each new model on
strategy: gcmi

nightly:
  cron: 0 2 * * *
  timezone: UTC
  max_pending: 1000         # no new batch while this many images are out
  prelabels: false          # send the model's boxes to Label Studio with each batch
  label_studio_project: Talisman

device: auto                # auto, cpu or cuda
precision: auto             # auto: half precision where the hardware is fast at it; or fp32

detector:
  config: faster_rcnn_dinov2_192   # one of Talisman's by name, or an MMDetection config file
  checkpoint:               # your trained weights; empty: there is no model yet
  backend: mmdet            # or a detector and trainer that a plug-in adds

predictions:                # any other model, in place of `detector`
  location:                 # Ultralytics' JSON or text, COCO results, or MMDetection's preds/
  classes:                  # the model's, in its order, or a file of them; empty: a file beside them
  first_class_id:           # 0 or 1, if Ultralytics' JSON does not show it
  annotations:              # the file that COCO results refer to; empty: the one beside them
  all_run: false            # true: an image that they do not name is empty, not unseen

own_training:               # retrain that model yourself, in place of `train` and `retrain`
  command:                  # trains on $TALISMAN_DATASET, then predicts $TALISMAN_PREDICT/images into $TALISMAN_OUT/predictions
  format: yolo              # of those two folders: yolo or coco

train:                      # from scratch
  epochs: 10                # empty: the config's own schedule
  lr_scale: 1.0             # times the config's learning rate
  processes: 1              # above 1: distributed, one per GPU

retrain:                    # on the labels that came back, and `labeled`
  start: previous           # previous: fine-tune `detector.checkpoint`; scratch: as `train`
  epochs: 4
  lr_scale: 0.7
  repeat_new: 4             # how often an epoch shows each image that came back

embed:
  embedder: dinov2          # or detector, the paper's features
  model: vit_small_patch14_dinov2.lvd142m   # for dinov2: a timm model, or a folder with one
  text_model: google/siglip2-base-patch16-224   # for words: a SigLIP model, or a folder with one
  image_size: 560           # for dinov2: the longest side; smaller images are not enlarged
  regions: grid             # for dinov2: grid, or detector (`detector.checkpoint`'s proposals)
  regions_kept:             # per image; empty: 60 for dinov2, 100 for detector

store:
  location:                 # a folder or s3:// URL for the vectors; empty: .talisman/store
  ray_address:              # embed on this Ray cluster

select:
  budget: 20                # images a batch
  words: false              # search by words too, such as the targets' names: a 1.5 GB download
  eta: 1.0                  # the weight of relevance in flmi, flvmi, flcmi and logdetmi
  grow_query: true          # newly labelled target objects join the query
  duplicate_threshold: 0.8  # lower passes over more; empty: no duplicate control
  caps: {}                  # most picks a batch per video or attribute value, as in {video: 2}
  min_similarity:           # pick nothing that resembles the query less than this, such as 0.15
  prefer_misses:            # true: rank lower what the model finds already; empty: only with `predictions`
  matcher:                  # whitened or cosine; empty: the one that suits the embedder

evaluate:
  interpolation: area       # area, 11-point or 101-point
