"""Getters: results as named tables, graphs and text."""
