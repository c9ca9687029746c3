import os

# Any message from the validation layer then fails the test that caused it, in child processes too.
os.environ.setdefault("VKVIZ_VALIDATE", "1")
