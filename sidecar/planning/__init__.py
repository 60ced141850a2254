"""Turns a record of traffic into answers about capacity. Needs the `plan` extra."""
