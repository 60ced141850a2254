"""Sends recorded or assumed traffic to a server, and measures it with a sidecar of its own.

A **call** is one root request, with whatever retries it leads to. A **job** is a task's calls in
order, or one call by itself. A **schedule** is jobs with their times. The **target** is the server
under test. A **session** is the measuring sidecar in front of it, with one journal, and a **run**
is one schedule sent through a session.
"""
