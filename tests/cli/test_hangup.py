import os
import signal
import subprocess
import sys
import time

from tests.e2e.processes import eventually, free_addresses


def test_sighup_is_never_fatal_from_reading_the_config_to_the_exit(tmp_path):
    config, log = tmp_path / "config.yaml", tmp_path / "log"
    # Reading a pipe holds the start until the test writes to it.
    os.mkfifo(config)
    command = [sys.executable, "-m", "sidecar", "serve", "--config", config, "--journal", "off"]
    text = "{listen: '127.0.0.1:0', admin_listen: '127.0.0.1:0', shutdown: {delay: 0s}}"
    with log.open("w") as output:
        upstream = ["--upstream", f"http://{free_addresses()[0]}"]
        process = subprocess.Popen([*command, *upstream], stdout=output, stderr=output)
    try:
        with config.open("w") as pipe:
            process.send_signal(signal.SIGHUP)
            config.unlink()
            config.write_text(text)
            pipe.write(text)
        eventually(lambda: "reload" in log.read_text(), "the reload")
        process.terminate()
        while process.poll() is None:
            process.send_signal(signal.SIGHUP)
            time.sleep(0.005)
        assert process.returncode == 0
        assert "Traceback" not in log.read_text()
    finally:
        process.kill()
        process.wait()
