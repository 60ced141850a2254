"""The journal: a versioned SQLite file of everything that the sidecar observed.

A **row** is one JSON document with a time and an id; writing it again replaces it. A **run** is
one sidecar process, from start to exit. One run at a time holds a journal's **lock**.

`journal.Journal` observes a running sidecar. `reader.JournalReader` is for commands.
"""
