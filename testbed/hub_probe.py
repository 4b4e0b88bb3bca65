"""Runs inside the test hub, and reports its tasks, memory and event-loop stalls."""

import asyncio
import json
from pathlib import Path
from time import perf_counter

_TICK_SECONDS = 0.005
_state = {"longest_stall": 0.0}


def start(port):
    if "server" not in _state:  # the hub can load its configuration twice
        _state["server"] = asyncio.create_task(asyncio.start_server(_answer, "127.0.0.1", port))


async def _time_the_loop():
    while True:
        before = perf_counter()
        await asyncio.sleep(_TICK_SECONDS)
        stall = perf_counter() - before - _TICK_SECONDS
        _state["longest_stall"] = max(_state["longest_stall"], stall)


def _is_of_a_spawn_or_the_guard(task):
    code = getattr(task.get_coro(), "cr_code", None)
    return code and ("jupyterhub_va_guard" in code.co_filename or code.co_name == "_start")


async def _answer(reader, writer):
    if (await reader.readline()).strip() == b"time" and "timer" not in _state:
        _state["timer"] = asyncio.create_task(_time_the_loop())
    tasks = filter(_is_of_a_spawn_or_the_guard, asyncio.all_tasks())
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    report = {
        "tasks": sorted(task.get_coro().__qualname__ for task in tasks),
        "longest_stall": _state["longest_stall"],
        "memory_mb": int(status["VmRSS"].split()[0]) / 1024,
    }
    _state["longest_stall"] = 0.0
    writer.write(json.dumps(report).encode())
    writer.close()
