"""Loaded by every Python process of a build under test. At the nth access to its files, one of them is killed."""

import os
import signal
import sys
import time

ROOT, LOG, AT, VICTIM = os.environ["TRIPWIRE"].split("\n")
os.environ.setdefault("TRIPWIRE_COMMAND", str(os.getpid()))
EVENTS = {"open", "os.rename", "os.remove", "os.link", "os.scandir", "shutil.rmtree"}
COUNTER = os.open(LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def trip(event, arguments):
    if event in EVENTS and str(arguments[0]).startswith(ROOT):
        os.write(COUNTER, b".")
        if os.lseek(COUNTER, 0, os.SEEK_CUR) == int(AT):
            os.kill(int(os.environ["TRIPWIRE_COMMAND"]) if VICTIM == "command" else os.getpid(), signal.SIGKILL)
            time.sleep(0.2)


sys.addaudithook(trip)
