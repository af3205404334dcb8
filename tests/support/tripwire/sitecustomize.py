"""Loaded by every Python process of a build under test. At the nth access to its files, one of them is killed."""

import os
import signal
import sys
import time

ROOT, LOG, AT, VICTIM = os.environ["TRIPWIRE"].split("\n")
os.environ.setdefault("TRIPWIRE_COMMAND", str(os.getpid()))
EVENTS = {"open", "os.rename", "os.remove", "os.link", "os.scandir", "shutil.rmtree"}


def count_access():
    # Threads that shared one descriptor would share its offset, and so skip numbers.
    with open(LOG, "ab", buffering=0) as log:
        log.write(b".")
        return log.tell()


def trip(event, arguments):
    if event in EVENTS and str(arguments[0]).startswith(ROOT) and count_access() == int(AT):
        os.kill(int(os.environ["TRIPWIRE_COMMAND"]) if VICTIM == "command" else os.getpid(), signal.SIGKILL)
        time.sleep(0.2)


sys.addaudithook(trip)
