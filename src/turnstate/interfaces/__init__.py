"""Interfaces that other SDKs have made familiar, over a turn."""
