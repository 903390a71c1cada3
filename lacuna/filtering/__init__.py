"""Chooses the documents of a corpus that are about some listed people. It needs no model."""
