"""A simulated LLM server, and traffic for it.

- A **job** is one request inside the timing model. It waits in the **queue**, takes a **slot**,
  is prefilled, then gains one token at each **step** of the running batch.
- A **reply** carries one job's tokens to its client.
- A request's **truth** is when each of those things really happened.
- A **fault** is a way of failing that can be switched on for a share of requests.
"""
