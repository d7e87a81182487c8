import re

import numpy as np
import pytest

from lgflight.core.errors import LgflightError
from lgflight.logs.messages import TickEntry
from lgflight.logs.reader import LogReader
from lgflight.runtime.log_setup import LogOptions
from tests.support.flight_logs import read_diagnostic_texts, read_ticks, write_flight_log
from tests.support.helpers import replay_log_file, run_cli, run_cli_json


def find_chunk_offsets(data):
    """Locate the chunk records by their `compression` field, which is 37 bytes into each."""
    return [match.start() - 37 for match in re.finditer(b"\x04\0\0\0zstd", data)]


@pytest.fixture
def log_bytes(near_miss_log):
    return bytearray(near_miss_log.read_bytes())


@pytest.fixture
def modified_log(tmp_path):
    return tmp_path / "modified.mcap"


def test_truncated_log_yields_a_prefix_of_the_ticks(near_miss_log, log_bytes, modified_log):
    times_s = [tick.time_s for tick in read_ticks(near_miss_log)]
    rng = np.random.default_rng(0)
    lengths = rng.integers(find_chunk_offsets(log_bytes)[0], len(log_bytes) - 20_000, 25)
    tick_counts = []
    for length in np.sort(lengths):
        padding = bytes(4096 if length % 2 else 0)  # a power failure can leave a block of zeros
        modified_log.write_bytes(log_bytes[:length] + padding)
        ticks = read_ticks(modified_log)
        assert [tick.time_s for tick in ticks] == times_s[: len(ticks)]
        tick_counts.append(len(ticks))
    assert tick_counts == sorted(tick_counts)
    assert tick_counts[-1] > len(times_s) / 2

    comparison = replay_log_file(modified_log)
    assert comparison.cut_short
    assert comparison.differing_ticks == 0


def test_log_truncated_before_first_chunk_can_be_reported(log_bytes, modified_log, tmp_path):
    modified_log.write_bytes(log_bytes[: find_chunk_offsets(log_bytes)[0]])
    (flight,) = run_cli_json("report", modified_log, "--csv", tmp_path / "a.csv")[0]["flights"]
    assert (flight["ticks"], flight["cut_short"]) == (0, True)


def test_reading_resumes_when_the_file_grows(near_miss_log, log_bytes, modified_log):
    modified_log.write_bytes(log_bytes[: find_chunk_offsets(log_bytes)[20] + 100])
    reader = LogReader(modified_log)
    first_ticks = list(reader.read([TickEntry]))
    assert first_ticks
    assert not reader.is_finished

    modified_log.write_bytes(log_bytes)
    times_s = [tick.time_s for tick in (*first_ticks, *reader.read([TickEntry]))]
    assert times_s == [tick.time_s for tick in read_ticks(near_miss_log)]
    assert (reader.is_finished, reader.corrupt_chunk_count) == (True, 0)


def test_corrupt_byte_never_yields_altered_ticks(near_miss_log, log_bytes, modified_log):
    original_ticks = {tick.encode() for tick in read_ticks(near_miss_log)}
    first_chunk_offset = find_chunk_offsets(log_bytes)[0]
    rng = np.random.default_rng(0)
    for _ in range(40):
        corrupted = log_bytes.copy()
        corrupted[rng.integers(first_chunk_offset, len(log_bytes))] ^= rng.integers(1, 256)
        modified_log.write_bytes(corrupted)
        assert {tick.encode() for tick in read_ticks(modified_log)} <= original_ticks


def test_corrupt_chunk_loses_only_its_own_ticks(near_miss_log, log_bytes, modified_log):
    length_top_byte_index = log_bytes.index(b"zstd", len(log_bytes) * 2 // 3) + 11
    log_bytes[length_top_byte_index] ^= 0x80
    modified_log.write_bytes(log_bytes)
    assert 0 < len(read_ticks(near_miss_log)) - len(read_ticks(modified_log)) < 6
    assert read_diagnostic_texts(modified_log)[0] == "The log is damaged, in 1 of its chunks."


@pytest.mark.parametrize(
    ("chunk_index", "offset", "garbage"),
    [
        pytest.param(0, 60, b"??", id="channel_definitions"),
        pytest.param(20, -100, bytes(4096), id="zeroed_block"),
        pytest.param(20, 0, b"\x0f", id="opcode"),
        pytest.param(20, 3, b"\x7f", id="record_length"),
    ],
)
def test_reader_resynchronizes_after_corruption(
    near_miss_log, log_bytes, modified_log, chunk_index, offset, garbage
):
    start = find_chunk_offsets(log_bytes)[chunk_index] + offset
    log_bytes[start : start + len(garbage)] = garbage
    modified_log.write_bytes(log_bytes)
    assert 0 < len(read_ticks(near_miss_log)) - len(read_ticks(modified_log)) < 12
    assert read_diagnostic_texts(modified_log)[0].startswith("The log is damaged")


def test_modified_attachment_is_rejected(log_bytes, modified_log):
    modified_log.write_bytes(log_bytes.replace(b"radius_m = 0.4", b"radius_m = 0.5"))
    with pytest.raises(LgflightError, match="header, vehicle or policy is corrupt"):
        LogReader(modified_log)


def test_newer_format_version_is_rejected(tmp_path, bundle, vehicle):
    log_path = write_flight_log(LogOptions(tmp_path), bundle, vehicle, [], version=2)
    with pytest.raises(LgflightError, match="format version 2 needs a newer lgflight"):
        LogReader(log_path)


@pytest.mark.parametrize("command", ["replay", "report", "calibrate", "watch"])
def test_non_log_file_exits_1_with_one_line_error(tmp_path, command):
    (tmp_path / "a.mcap").write_text("hello")
    process = run_cli(command, tmp_path / "a.mcap")
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "not a log" in process.stderr
