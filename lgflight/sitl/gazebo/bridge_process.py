"""Bridges gz-transport to a socket.

This script runs in the interpreter that has Gazebo's bindings, so it imports nothing of lgflight.
Each packet is a JSON list. A call is `subscribe`, `request` or `list_topics`, then its arguments.
A message is `[topic, fields]`, and is followed by a packet with its raw `data`.
"""

import json
import os
import sys
import threading
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any


class TransportBridge:
    def __init__(self, connection: Connection, transport: str, messages: str) -> None:
        self._connection, self._messages = connection, messages
        self._json = import_module("google.protobuf.json_format")
        self._node = import_module(transport).Node()
        self._send_lock = threading.Lock()

    def serve(self) -> None:
        while True:
            method_name, *arguments = json.loads(self._connection.recv_bytes())
            getattr(self, method_name)(*arguments)

    def subscribe(self, topic: str, message_type: str, field_names: list[str]) -> None:
        def forward_message(message: Any) -> None:
            data = getattr(message, "data", b"")
            for field, _ in message.ListFields():
                if field.name not in field_names:
                    message.ClearField(field.name)
            fields = self._json.MessageToDict(message, preserving_proto_field_name=True)
            self._send(json.dumps([topic, fields]).encode(), data)

        self._node.subscribe(self._import_message_class(message_type), topic, forward_message)

    def request(
        self, service: str, message_type: str, fields: dict[str, Any], timeout_ms: int
    ) -> None:
        request_class, response_class = (
            self._import_message_class(message_type),
            self._import_message_class("boolean.Boolean"),
        )
        message = self._json.ParseDict(fields, request_class())
        has_response, reply = self._node.request(
            service, message, request_class, response_class, timeout_ms
        )
        self._send(json.dumps(bool(has_response and reply.data)).encode())

    def list_topics(self) -> None:
        self._send(json.dumps(self._node.topic_list()).encode())

    def _import_message_class(self, message_type: str) -> Any:
        file, name = message_type.split(".")
        return getattr(import_module(f"{self._messages}.{file}_pb2"), name)

    def _send(self, *packets: bytes) -> None:
        with self._send_lock:
            for packet in packets:
                self._connection.send_bytes(packet)


if __name__ == "__main__":
    with suppress(EOFError, OSError):
        TransportBridge(Connection(int(sys.argv[1])), *sys.argv[2:]).serve()
    os._exit(0)  # the bindings' threads can hang an orderly exit
