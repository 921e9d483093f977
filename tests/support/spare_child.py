"""A worker's first child, forked while its parent still has one thread and all the imports.

It is a real child on the real descriptors. Any further one starts as a new interpreter.
"""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import types

from stepwell_worker.process import child, forks, supervisor


def prepare():
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        ours.close()
        _become_child(theirs)
    theirs.close()
    spares = [pid]

    class Popen(subprocess.Popen):
        def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, *rest):
            try:
                self.pid, self._child_created = spares.pop(), True
            except IndexError:
                super()._execute_child(args, executable, preexec_fn, close_fds, pass_fds, *rest)
                return
            with ours:
                socket.send_fds(ours, [" ".join(map(str, pass_fds)).encode()], pass_fds)

    supervisor.subprocess = types.SimpleNamespace(Popen=Popen, DEVNULL=subprocess.DEVNULL)


def _become_child(line):
    signal.pthread_sigmask(signal.SIG_BLOCK, forks.STOP_SIGNALS)
    with line:
        numbers, received, *_ = socket.recv_fds(line, 256, 8)
    if not numbers:  # The parent has ended, and needed no child.
        os._exit(0)
    aside = [fcntl.fcntl(each, fcntl.F_DUPFD, 200) for each in received]
    for each in received:
        os.close(each)
    for each, number in zip(aside, numbers.split(), strict=True):
        os.dup2(each, int(number))
        os.close(each)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.argv[1:] = [numbers.split()[0].decode()]
    child.main()
