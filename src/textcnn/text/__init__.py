"""Strings to flat token ids."""
