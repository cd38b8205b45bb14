"""`strict_float32` leaves torch's precision switches as they are in a process that never entered it.

Some of the switches cannot be reset, so each case runs in a fork of a new interpreter.
"""

import json
import subprocess
import sys
import threading

import torch

from kdrift_core.network.precision import strict_float32

SETTINGS = [
    "pass",
    "cudnn.allow_tf32 = False",
    "cudnn.allow_tf32 = True",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'bf16'",
    "cudnn.fp32_precision = 'ieee'",
    "cudnn.conv.fp32_precision = 'tf32'",
    "cudnn.rnn.fp32_precision = 'ieee'",
    "backends.mkldnn.rnn.fp32_precision = 'bf16'",
    "torch.set_float32_matmul_precision('medium'); backends.cuda.matmul.allow_tf32 = False",
    "backends.cuda.matmul.allow_tf32 = True; backends.fp32_precision = 'ieee'",
]
PROBE = """
import json, multiprocessing, sys, torch
from torch import backends
from torch.backends import cudnn
from kdrift_core.network.precision import strict_float32

OLD = ["cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32", "torch.get_float32_matmul_precision()"]
NEW = "backends cudnn cudnn.conv cudnn.rnn backends.cuda.matmul backends.mkldnn".split()
NEW += [f"backends.mkldnn.{operation}" for operation in ("matmul", "conv", "rnn")]

def read(expression):
    try:
        return eval(expression)
    except RuntimeError:
        return "raises"

def readings():
    return [read(expression) for expression in OLD + [f"{owner}.fp32_precision" for owner in NEW]]

def observe(setting, enter):
    exec(setting)
    inside = None
    if enter:
        with strict_float32():
            with strict_float32(), cudnn.flags(enabled=False):
                pass
            inside = readings()
    after = [readings()]
    for owner in (backends, cudnn):
        for precision in ("ieee", "tf32", "none"):
            owner.fp32_precision = precision
            after.append(readings())
    cudnn.allow_tf32 = False
    return {"inside": inside, "after": [*after, readings()]}

cases = [(setting, enter) for setting in sys.argv[1:] for enter in (False, True)]
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    print(json.dumps(pool.starmap(observe, cases, chunksize=1)))
"""


def test_every_switch_is_off_inside_and_reads_and_inherits_as_before_afterwards():
    seen = json.loads(subprocess.check_output([sys.executable, "-c", PROBE, *SETTINGS]))
    for setting, untouched, entered in zip(SETTINGS, seen[::2], seen[1::2], strict=True):
        assert entered["inside"] == [False, False, "highest", *["ieee"] * 9], setting
        assert entered["after"] == untouched["after"], setting


def test_blocks_of_two_threads_may_overlap():
    entered, may_leave = threading.Event(), threading.Event()

    def other():
        with strict_float32():
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    thread.start()
    entered.wait()
    with strict_float32():
        may_leave.set()
        thread.join()
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.allow_tf32


def test_autocast_is_off_inside_and_back_afterwards():
    x = torch.ones(2, 2)
    with torch.autocast("cpu"):
        with strict_float32():
            assert (x @ x).dtype == torch.float32
        assert (x @ x).dtype == torch.bfloat16
