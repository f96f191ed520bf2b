"""The one failure of the wire layer."""


class ProtocolError(Exception):
    """The server sent something that no answer could be. The message says what."""
