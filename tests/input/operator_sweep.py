"""Calls each allowed operator with arguments of the right types and any shapes and values.

Most calls raise, which is fine. As a program, it prints those that kill the process or spin.
"""

import os
import random
import resource
import signal
import sys
import warnings
from contextlib import suppress
from itertools import islice

import psutil
import torch

from kdrift_core.network.operators import TORCH_DTYPES, aten_overloads, functions

WORDS = "none mean sum prod amax tanh floor trunc constant reflect replicate circular ortho L U reduced gelsd ij,jk ab"
INTEGERS = [0, 0, 1, 1, 1, 2, 2, 3, 4, -1, -1, -2, 7, 2**31, 2**62, -(2**63)]


def argument(kind, draw, shape):
    match kind.kind():
        case "OptionalType":
            return None if draw.random() < 0.4 else argument(kind.getElementType(), draw, shape)
        case "ListType":
            return [argument(kind.getElementType(), draw, shape) for _ in range(draw.choice([0, 1, 1, 2, 2, 3, 4]))]
        case "TensorType":
            if draw.random() < 0.5:
                shape = [draw.choice([0, 1, 2, 2, 3, 4, 4]) for _ in range(draw.choice([0, 1, 1, 2, 2, 3, 4, 5]))]
            dtype = draw.choice([torch.float32] * 9 + [torch.int64] * 4 + [torch.bool, torch.uint8, torch.complex64])
            return torch.full(shape, draw.choice([0, 1, 1, 2, -1, 10**9])).to(dtype)
        case "IntType" | "SymIntType":
            return draw.choice(INTEGERS)
        case "FloatType" | "NumberType":
            return draw.choice([0, 1, 2, -1, 0.5, 1e-5, 1e30, float("nan"), float("inf")])
        case "BoolType":
            return draw.random() < 0.5
        case "StringType":
            return draw.choice(WORDS.split())
        case "ScalarTypeType":
            return draw.choice(list(TORCH_DTYPES.values()))
    return None


def call(name, seed):
    """The arguments and keywords of one call."""
    draw = random.Random(f"{name} {seed}")
    shape = [draw.choice([1, 2, 3, 4]) for _ in range(draw.randrange(5))]
    args, kwargs = [], {}
    for parameter in aten_overloads()[name]._schema.arguments:
        usual = parameter.has_default_value() and draw.random() < 0.6
        value = parameter.default_value if usual else argument(parameter.real_type, draw, shape)
        if not parameter.kwarg_only:
            args.append(value)
        elif not usual:
            kwargs[parameter.name] = value
    return args, kwargs


def fatal_seeds(name, seeds):
    """Those of the seeds whose call ends the process, each with the signal."""
    while seeds:
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            _work(name, seeds, writer)
        os.close(writer)
        with os.fdopen(reader, "rb") as progress:
            begun = len(progress.read())
        if (status := os.waitpid(child, 0)[1]) == 0:
            return
        yield seeds[begun - 1], signal.Signals(os.WTERMSIG(status)).name
        seeds = seeds[begun:]


def _work(name, seeds, progress):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**28,) * 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    for seed in seeds:
        os.write(progress, b".")
        signal.setitimer(signal.ITIMER_PROF, 2)
        args, kwargs = call(name, seed)
        with suppress(Exception):
            functions()[name](*args, **kwargs)
    os._exit(0)


def _brief(value):
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype)[6:]}{list(value.shape)}={value.flatten()[:1].tolist()}"
    return repr(value)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    functions()
    for overload in sys.argv[2:] or aten_overloads():
        for fatal, ending in islice(fatal_seeds(overload, range(int(sys.argv[1]))), 3):
            positional, named = call(overload, fatal)
            print(ending, overload, _brief(positional), _brief(list(named.items())), flush=True)
