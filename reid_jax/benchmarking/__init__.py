"""Scoring models on datasets."""
