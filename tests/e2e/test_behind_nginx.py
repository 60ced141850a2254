"""An nginx with its default buffering in front must not hold tokens back."""

import asyncio
import contextlib

from tests.e2e.processes import free_addresses, running
from tests.programs import require
from tests.wire import CHAT, Client, chat_body, delta

CONFIG = """
daemon off; master_process off; pid {folder}/pid; events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{
    listen {address};
    location = /up {{ return 200; }}
    location / {{ proxy_pass {sidecar}; }}
  }}
}}
"""


async def test_each_event_gets_through_before_the_next_is_sent(rig, tmp_path):
    nginx = require("nginx", "install nginx")
    await rig.start()
    [address] = free_addresses()
    config = tmp_path / "nginx.conf"
    config.write_text(CONFIG.format(folder=tmp_path, address=address, sidecar=rig.sidecar.url))
    with contextlib.ExitStack() as stack:
        server = running([nginx, "-e", "stderr", "-c", config], f"http://{address}/up", tmp_path)
        await asyncio.to_thread(stack.enter_context, server)
        client = await Client.connect(f"http://{address}")
        stack.callback(client.close)
        client.request("POST", CHAT, chat_body(stream=True))
        call = await rig.upstream.next()
        call.start()
        events = [delta(content=str(n)) for n in range(12)]
        for event in events:
            await rig.after(0.15, call, client, event)
        assert client.body == b"".join(events)
