"""Carrying the registry, unpublished work and Codex threads to another machine."""
