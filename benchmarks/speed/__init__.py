"""Speed and memory beside the peers. Run it with `python -m benchmarks.speed`, on an idle machine."""
