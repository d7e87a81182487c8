import asyncio
import hashlib

import pytest

from lgflight.autopilot.mavlink.dialect import mavlink
from lgflight.autopilot.mavlink.signing import Signer, read_signing_key
from lgflight.autopilot.px4.adapter import connect_px4
from lgflight.core.errors import LgflightError
from lgflight.sitl.px4_launcher import start_px4_sitl
from tests.support.helpers import requires_px4

KEY = bytes(range(32))


def encode_heartbeat(key=None):
    codec = mavlink.MAVLink(None, 1, 1)
    codec.signing.secret_key, codec.signing.sign_outgoing = key, key is not None
    return bytes(codec.heartbeat_encode(2, 12, 0, 0, 3).pack(codec))


def test_signatures_interoperate_with_pymavlink():
    codec = mavlink.MAVLink(None)
    codec.signing.secret_key = KEY
    assert codec.decode(bytearray(Signer(KEY).sign(encode_heartbeat()))).get_signed()
    assert Signer(KEY).verify(encode_heartbeat(KEY)) == encode_heartbeat()


def test_unsigned_altered_or_replayed_frame_is_rejected():
    signer, frame = Signer(KEY), encode_heartbeat(KEY)
    altered_timestamp = frame[:-7] + b"\x7f" + frame[-6:]
    for invalid_frame in (encode_heartbeat(), encode_heartbeat(bytes(32)), altered_timestamp):
        assert signer.verify(invalid_frame) is None
    assert (signer.verify(frame), signer.verify(frame)) == (encode_heartbeat(), None)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (KEY.hex().upper() + "\r\n", KEY),
        ("\ufeffopen sesame\n", hashlib.sha256(b"open sesame").digest()),
    ],
)
def test_key_file_holds_hex_digits_or_passphrase(tmp_path, text, key):
    (tmp_path / "key").write_text(text)
    assert read_signing_key(tmp_path / "key") == key


@requires_px4
def test_px4_with_key_answers_only_signed_requests(tmp_path):
    (tmp_path / "mavlink").mkdir()
    (tmp_path / "mavlink" / "mavlink-signing-key.bin").write_bytes(KEY + bytes(8))

    async def run_test(url):
        async with connect_px4(url, 20, KEY) as autopilot:
            assert (
                await autopilot.connection.command_client.get_int_parameter("COM_OBL_RC_ACT") == 5
            )
            await autopilot.wait_until(lambda: autopilot.get_status().latency_s, 10, "no TIMESYNC")
        for key, cause in (
            (None, "did not answer|accepted no request"),
            (bytes(32), "signed with our key"),
        ):
            with pytest.raises(LgflightError, match=cause):
                async with connect_px4(url, 4, key):
                    pytest.fail("connected without the key")

    with start_px4_sitl(3.0, working_directory=tmp_path) as url:
        asyncio.run(run_test(url))
