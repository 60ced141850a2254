"""Reads requests and responses. Bytes and a time go in; there is no socket and no clock.

- A **dialect** is one API's way of writing requests, events and errors.
- An **ask** is what a request wants, without its content.
- A **prompt** is the text in it, which is held only until it has been sized and hashed.
- A **reply** is what the engine has produced so far, and when, in words common to all dialects.
- **Output** is anything generated. It is **usable** if it is answer text or a whole tool call.
"""
