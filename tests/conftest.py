import os

# Any message from the validation layer then fails the test that caused it, in child processes too.
os.environ.setdefault("VKVIZ_VALIDATE", "1")


def pytest_addoption(parser):
    parser.addoption("--everything", action="store_true", help="run all cases where a seeded sample is the default")
    parser.addoption("--exports", metavar="FOLDER", help="also check the models that exporting/export.py wrote there")
