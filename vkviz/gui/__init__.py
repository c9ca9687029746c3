"""The desktop app. Only the main thread calls DearPyGui, and only the worker calls the Session."""
