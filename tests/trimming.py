"""Give freed memory back to the system, so that resident memory counts only what is in use."""

import ctypes
import gc


def trim():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return {}


class TrimOnArrival:
    """Sent to the executor's process, it calls `trim` there and becomes an empty dict."""

    def __reduce__(self):
        return trim, ()
