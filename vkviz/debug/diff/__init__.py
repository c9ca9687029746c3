"""What differs between two models."""

from vkviz.debug.diff.changes import Change, ChangeKind, Diff, diff, with_other_methods
from vkviz.debug.diff.divergence import Divergence, divergence, share_inputs

__all__ = ["Change", "ChangeKind", "Diff", "Divergence", "diff", "divergence", "share_inputs", "with_other_methods"]
