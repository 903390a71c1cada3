"""A rank's heartbeat. The counter is in `lacuna.common`, since hashes and locks raise it too."""

from lacuna.common.heartbeat import beat, beats

__all__ = ["beat", "beats"]
