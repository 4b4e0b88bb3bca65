"""Runs inside the test hub, and reports its tasks, its memory and how long it blocks its loop."""

import asyncio
import gc
import json
from pathlib import Path
from time import process_time, thread_time

_longest = {"longest_collection": 0.0, "longest_guard_step": 0.0}
_collections = {"began": 0.0, "seconds": 0.0}
_servers = []
_run_step = asyncio.Handle._run


def start(port):
    if not _servers:  # the hub can load its configuration twice
        _servers.append(asyncio.create_task(asyncio.start_server(_answer, "127.0.0.1", port)))


def _code(task):
    return getattr(task.get_coro(), "cr_code", None) if isinstance(task, asyncio.Task) else None


def _is_the_guards(code):
    return code and "jupyterhub_va_guard" in code.co_filename


def _time_collection(phase, _):
    """Python's collector stops whichever step it finds running, for as long as the heap takes."""
    if phase == "start":
        _collections["began"] = thread_time()
    else:
        took = thread_time() - _collections["began"]
        _collections["seconds"] += took
        _longest["longest_collection"] = max(_longest["longest_collection"], took)


def _own_time():
    """CPU time, since the hub shares its cores with the whole test bed."""
    return thread_time() - _collections["seconds"]


def _timed_step(handle):
    task, before = getattr(handle._callback, "__self__", None), _own_time()
    _run_step(handle)
    took = _own_time() - before
    if took > _longest["longest_guard_step"] and _is_the_guards(_code(task)):
        _longest["longest_guard_step"] = took


async def _answer(reader, writer):
    if (await reader.readline()).strip() == b"time":
        asyncio.Handle._run = _timed_step
        gc.callbacks.append(_time_collection)
    codes = filter(None, map(_code, asyncio.all_tasks()))
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    report = {
        "tasks": sorted(c.co_qualname for c in codes if _is_the_guards(c) or c.co_name == "_start"),
        "memory_mb": int(status["VmRSS"].split()[0]) / 1024,
        "cpu_seconds": process_time(),
        **_longest,
    }
    writer.write(json.dumps(report).encode())
    writer.close()
