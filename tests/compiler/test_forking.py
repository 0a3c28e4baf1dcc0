"""A process that forks while another thread is busy, as Lava's host may, goes on in the child."""

import os
import subprocess
import sys

import pytest

FORK_INSIDE = """
import os, signal, threading
import diffpc_compiler as dpc

inside, go_on = threading.Event(), threading.Event()

def pause(*arguments):
    if threading.current_thread() is not threading.main_thread():
        inside.set()
        go_on.wait(1)

{patch}
thread = threading.Thread(target=work)
thread.start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(100)
    work()
    os._exit(0)
go_on.set()
thread.join()
raise SystemExit(os.waitpid(child, 0)[1] != 0)
"""
PROPERTY = """
from diffpc_compiler.network import Layer

class Shape(tuple):
    def __iter__(self):
        pause()
        return iter((2, 3))

def work():
    assert Layer("x", "input", Shape()).size == 6
"""
KERNEL = """
from diffpc_compiler.native import kernel
load = kernel.Kernel._object_code
kernel.Kernel._object_code = lambda *arguments: pause() or load(*arguments)

def work():
    model = dpc.compile("input x: 2\\noutput y = dense(x, 1)", "reference")
    assert model.predict([[0, 0]]) == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork()")
@pytest.mark.parametrize("patch", [PROPERTY, KERNEL], ids=["cached property", "loading a kernel"])
def test_the_child_does_not_wait_for_a_thread_that_it_lacks(patch):
    subprocess.run([sys.executable, "-c", FORK_INSIDE.format(patch=patch)], check=True)
