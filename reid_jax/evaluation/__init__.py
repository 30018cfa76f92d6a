"""Scoring of embeddings. The evaluator knows arrays and a protocol, never a model."""
