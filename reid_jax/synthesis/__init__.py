"""Generating views: CycleGAN, its controls, and the ways to judge their images."""
