"""The sockets: accept a request, send it upstream, and relay the response as it arrives.

- A **client connection** parses requests, applies the limits on them, and serves them in order.
- An **exchange** is one request and its response. `exchange.py` is the whole flow, top to bottom.
  An inference request is reported to the ledger. Other requests **pass through** unmeasured.
- A **relay** sends a request once, and copies the response to the client inside the read
  callback. Waking the flow for each chunk would about double the cost of an event.
- A **stop** is anything that cuts an exchange short.
"""
