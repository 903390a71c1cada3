"""Recipes, people and model files, as builds and imports read and write them."""
