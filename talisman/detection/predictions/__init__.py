"""Any model, by the files of its predictions. Nothing here imports torch or MMDetection."""

from talisman.detection.predictions.reading import Predictions, read_predictions

__all__ = ["Predictions", "read_predictions"]
