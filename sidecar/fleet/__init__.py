"""Shares lineages and tasks between sidecars. Needs the `fleet` extra."""
