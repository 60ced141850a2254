"""Keeps the account of requests. It has no I/O and no clock: every time is passed in.

- A **request** is one attempt at an inference route, and its **timeline** is what has happened.
- **Submission** is when the user began to wait. A record's times all count from it.
- The **tracker** holds every timeline from arrival to end, so that nothing vanishes.
"""
