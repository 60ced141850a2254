import pytest

from tests.recordings import CAPTURES, RECORDINGS
from tests.stream.drive import Driver, cuts, expect

each_recording = pytest.mark.parametrize("recording", RECORDINGS, ids=lambda r: r.name)
DRIVER = Driver()


def replay(recording, chunks):
    headers = {name.lower(): value for name, value in recording.headers}
    return DRIVER.play(
        recording.path, recording.request_body, chunks, status=recording.status, headers=headers
    )


def test_every_capture_is_in_the_table():
    files = [f"{path.parent.name}/{path.stem}" for path in CAPTURES.glob("*/*.json")]
    assert sorted(files) == sorted(recording.name for recording in RECORDINGS)


@each_recording
def test_the_record_is_right_however_the_bytes_are_cut(recording):
    for reads in cuts(recording.body, seed=recording.name):
        expect(replay(recording, reads), **recording.expected)


@each_recording
def test_times_are_those_of_the_chunks_that_held_the_output(recording):
    chunks = [(ms / 1000, data) for ms, data in recording.chunks]
    if recording.output_chunks:
        times = [None if i is None else chunks[i][0] for i in recording.output_chunks]
    elif recording.outcome == "completed" and recording.cause is None:
        times = [None, chunks[-1][0], chunks[-1][0]]
    else:
        times = [None, None, None]
    record = replay(recording, chunks)
    measured = [record.first_token_s, record.first_usable_s, record.final_s]
    assert measured == pytest.approx(times, abs=1e-9)
