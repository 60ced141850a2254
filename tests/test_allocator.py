import platform
import subprocess
import sys

import pytest

# In a process of its own, because the setting cannot be undone.
GROW = """
import io, resource, sys
from sidecar.allocator import keep_large_buffers_apart

def pages_touched():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

if sys.argv[1] == "apart":
    keep_large_buffers_apart()
earlier = bytes(30_000_000)
del earlier
body, piece, neighbours, most = io.BytesIO(), b"x" * 250_000, [], 0
for _ in range(40):
    before = pages_touched()
    body.write(piece)
    most = max(most, pages_touched() - before)
    neighbours.append(bytes(body.tell() + 1))
print(most * resource.getpagesize())
"""


def most_bytes_touched_by_one_write(mode):
    return int(subprocess.check_output([sys.executable, "-c", GROW, mode]))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_a_large_buffer_grows_without_being_copied():
    if most_bytes_touched_by_one_write("as it is") < 6_000_000:
        pytest.skip("no copy shows in this machine's page faults, even with the default setting")
    assert most_bytes_touched_by_one_write("apart") < 3_000_000
