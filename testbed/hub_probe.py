"""Runs inside the test hub, and reports its tasks, its memory and how long it blocks its loop."""

import asyncio
import json
from pathlib import Path
from time import process_time, thread_time

_longest = {"longest_step": 0.0, "longest_guard_step": 0.0}
_servers = []
_run_step = asyncio.Handle._run


def start(port):
    if not _servers:  # the hub can load its configuration twice
        _servers.append(asyncio.create_task(asyncio.start_server(_answer, "127.0.0.1", port)))


def _code(task):
    return getattr(task.get_coro(), "cr_code", None) if isinstance(task, asyncio.Task) else None


def _is_the_guards(code):
    return code and "jupyterhub_va_guard" in code.co_filename


def _timed_step(handle):
    """In CPU time, since the hub shares its cores with the whole test bed."""
    task, before = getattr(handle._callback, "__self__", None), thread_time()
    _run_step(handle)
    if (took := thread_time() - before) > _longest["longest_guard_step"]:
        _longest["longest_step"] = max(_longest["longest_step"], took)
        if _is_the_guards(_code(task)):
            _longest["longest_guard_step"] = took


async def _answer(reader, writer):
    if (await reader.readline()).strip() == b"time":
        asyncio.Handle._run = _timed_step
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
