"""The sockets: accept a request, send it upstream, and relay the response as it arrives.

- An **exchange** is one HTTP request and its response, from the first byte to the last.
- The **relay** copies a response from the upstream's socket to the client's inside the read
  callback. Waking a coroutine for each chunk would about double the cost of an event.
- The **meter** measures an exchange that is an inference request. Other ones **pass through**.
- A **stop** is anything that cuts an exchange short.
"""
