"""What is raised for bytes that break the protocol."""


class ProtocolError(Exception):
    """The server sent something that no answer could be. The message says what."""
