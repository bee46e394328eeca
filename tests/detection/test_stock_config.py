from dataclasses import replace

import torch

from talisman.accel.hardware import Hardware
from talisman.detection.mmdet.checkpoints import read_checkpoint
from talisman.detection.mmdet.training import train
from talisman.detection.protocols import Training


def test_stock_mmdetection_loads_a_model_that_gained_a_class(detector_files, street, tmp_path):
    from mmdet.apis import inference_detector, init_detector

    classes = [*street.classes, 'it\'s "new" {{fileDirname}}']
    job = Training(detector_files.config, classes, tmp_path, tmp_path / "model.pth", Hardware.choose("cpu"))
    train(replace(job, start_from=detector_files.checkpoint, epochs=1), street.only(street.image_ids[:4]))
    model = init_detector(str(tmp_path / "model.py"), str(job.output), device="cpu")
    trained = read_checkpoint(job.output)["state_dict"]
    assert all(torch.equal(weights, trained[name]) for name, weights in model.state_dict().items())
    assert list(model.cfg.test_dataloader.dataset.metainfo.classes) == classes
    assert len(inference_detector(model, street.paths[street.image_ids[0]]).pred_instances)
