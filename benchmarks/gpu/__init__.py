"""Check everything that runs on a GPU, on generated data: its tests, its vectors, its rates and a `paper` round."""
