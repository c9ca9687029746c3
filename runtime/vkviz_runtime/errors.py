"""The failures that a user can cause or meet. Each message is complete without a traceback."""


class VkvizError(Exception):
    pass


class InputError(VkvizError):
    """A file, an array or an option is wrong."""


class NodeError(InputError):
    """A node cannot take what it was given."""

    def __init__(self, node: str, op: str, reason: str) -> None:
        super().__init__(node, op, reason)
        self.node, self.op, self.reason = node, op, reason

    def __str__(self) -> str:
        return f"{self.node} ({self.op}): {self.reason}"


class RejectedError(InputError):
    """An operator's reason for refusing its inputs. Whoever knows the node turns it into a NodeError."""


class SetupError(VkvizError):
    """The machine lacks something: a driver, a compiler, a display or memory."""


class DeviceLostError(SetupError):
    """The driver crashed or gave up on the device."""
