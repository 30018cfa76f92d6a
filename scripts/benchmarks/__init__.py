"""The parts of `benchmark.py`. Each side is measured in a process of its own, which alone holds the GPU."""
