"""Any model, by the files of its predictions. Nothing here imports torch or MMDetection."""
