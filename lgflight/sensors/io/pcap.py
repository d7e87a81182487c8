"""Reads the UDP datagrams of a pcap or pcapng file."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import dpkt

_MAX_FRAME_BYTES = 65_535 + 100  # an IP packet and its link-layer header
_MAX_PARTIAL_DATAGRAMS = 64  # awaiting reassembly
_FRAGMENT_OFFSET_UNIT_BYTES = 8
_UDP_HEADER_BYTES = 8
_DECODERS_BY_LINK_TYPE = {
    0: dpkt.loopback.Loopback,
    1: dpkt.ethernet.Ethernet,
    113: dpkt.sll.SLL,
    276: dpkt.sll2.SLL2,
}


class Datagram(NamedTuple):
    time_s: float
    source: tuple[bytes, int]  # source address and destination port, which identify a sensor
    payload: bytes


def read_datagrams(path: Path) -> Iterator[Datagram]:
    """Yield the datagrams, up to the end of the file even if it is truncated.

    Raises ValueError if the file is corrupt.
    """
    partial_datagrams: dict[tuple[bytes, int], bytes] = {}
    with path.open("rb") as file:
        try:
            reader = dpkt.pcap.UniversalReader(file)
        except dpkt.UnpackError:
            raise ValueError("the file is shorter than a pcap header") from None
        decode_frame = _DECODERS_BY_LINK_TYPE.get(reader.datalink())
        if decode_frame is None:
            raise ValueError(f"link type {reader.datalink()} is not Ethernet, loopback or SLL")
        with suppress(dpkt.NeedData):
            for time_s, frame in reader:
                if len(frame) > _MAX_FRAME_BYTES:
                    raise ValueError(
                        f"a record's length is corrupt: it exceeds {_MAX_FRAME_BYTES:,} bytes"
                    )
                with suppress(dpkt.UnpackError):
                    ip_packet = decode_frame(frame).data
                    if udp_bytes := _reassemble_udp(ip_packet, partial_datagrams):
                        source = ip_packet.src, int.from_bytes(udp_bytes[2:4])
                        yield Datagram(float(time_s), source, udp_bytes[_UDP_HEADER_BYTES:])


def _reassemble_udp(
    ip_packet: Any, partial_datagrams: dict[tuple[bytes, int], bytes]
) -> bytes | None:
    """Return the UDP datagram that `ip_packet` completes, with its header, or None.

    An Ouster's datagrams exceed the Ethernet MTU, so they are fragmented. `partial_datagrams`
    accumulates in-order fragments by source address and IP identification.
    """
    if getattr(ip_packet, "p", None) != dpkt.ip.IP_PROTO_UDP:
        return None
    data = bytes(ip_packet.data)
    is_fragment = isinstance(ip_packet, dpkt.ip.IP) and (ip_packet.mf or ip_packet.offset)
    if not is_fragment:
        return data
    key = ip_packet.src, ip_packet.id
    prefix = partial_datagrams.pop(key, b"") if ip_packet.offset else b""
    if len(prefix) != _FRAGMENT_OFFSET_UNIT_BYTES * ip_packet.offset:
        return None
    if not ip_packet.mf:  # the "more fragments" flag
        return prefix + data
    partial_datagrams[key] = prefix + data
    if len(partial_datagrams) > _MAX_PARTIAL_DATAGRAMS:
        del partial_datagrams[next(iter(partial_datagrams))]
    return None
