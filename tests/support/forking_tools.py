"""Tools that start processes of their own."""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

from stepwell import tool

fork = multiprocessing.get_context("fork")


def double(number):
    return 2 * number


@tool
def pools(times: int) -> list[int]:
    totals = []
    for _ in range(times):
        with fork.Pool(2) as pool:
            totals.append(sum(pool.map(double, range(10))))
    return totals


@tool
def other_children() -> list[int]:
    with ProcessPoolExecutor(2) as executor:
        forked = sum(executor.map(double, range(10)))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = sum(pool.map(abs, range(10)))
    process = fork.Process(target=time.sleep, args=(60,))
    process.start()
    process.terminate()
    process.join()
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]) as program:
        program.send_signal(signal.SIGTERM)
    return [forked, spawned, process.exitcode, program.returncode]


@tool
def fork_beside_output(times: int) -> list[int | None]:
    """Fork while another thread is inside a write to stdout or stderr."""
    done, statuses = threading.Event(), []

    def chatter():
        while not done.is_set():
            print(end=".", flush=True)
            logging.warning("")

    def speak():
        print("child")
        logging.warning("child")

    threading.Thread(target=chatter).start()
    try:
        for _ in range(times):
            process = fork.Process(target=speak)
            process.start()
            process.join(20)
            statuses.append(process.exitcode)
            if process.exitcode is None:
                process.kill()
                break
    finally:
        done.set()
    return statuses


@tool
def leave_a_child() -> list[int]:
    """The IDs of the tool's process and of a fork of it that lives on."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, b".")
        time.sleep(100)
        os._exit(0)
    os.read(reader, 1)
    return [os.getpid(), child]
