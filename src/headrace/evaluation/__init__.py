"""Evaluations, which measure how well flows do with a real model."""
