"""Comms, the channel that widgets use, through the `comm` package."""

from typing import Any, ClassVar

import comm
from comm.base_comm import BaseComm, CommManager

from ferrax.kernel._messages import Publisher


class Comm(BaseComm):
    publisher: ClassVar[Publisher]

    def publish_msg(
        self,
        msg_type: str,
        data: Any = None,
        metadata: Any = None,
        buffers: Any = None,
        **keys: Any,
    ) -> None:
        content = {"comm_id": self.comm_id, "data": {} if data is None else data, **keys}
        Comm.publisher.publish(msg_type, content, metadata, buffers)


_manager = CommManager()


def install(publisher: Publisher) -> CommManager:
    Comm.publisher = publisher
    claim()
    return _manager


def claim() -> None:
    """Make the `comm` package create this kernel's comms."""
    comm.create_comm = Comm
    comm.get_comm_manager = lambda: _manager
