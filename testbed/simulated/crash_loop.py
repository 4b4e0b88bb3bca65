"""A container that starts, fails and is restarted, as a kubelet reports it."""

from time import monotonic

from testbed.cluster.error_texts import last_output_of_server

_LIFE_SECONDS = 2
"""A Jupyter server does its imports before it first writes to the home."""
_SYNC_SECONDS = 1
"""The status says "terminated" until the pod's next sync, and only then names the back-off."""
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 10, 300


class CrashLoop:
    def __init__(self, pod, now):
        """`now` gives the time on the node's clock."""
        self.state, self.last_state, self.restarts = {}, {}, 0
        self._metadata, self._container = pod["metadata"], pod["spec"]["containers"][0]
        self._now = now
        self._run()

    @property
    def back_off(self):
        """The first restart comes at once."""
        return self.restarts and min(_FIRST_BACK_OFF * 2 ** (self.restarts - 1), _LONGEST_BACK_OFF)

    @property
    def is_due(self):
        return monotonic() >= self._due_at

    @property
    def pod_reference(self):
        return "{name}_{namespace}({uid})".format(**self._metadata)

    def advance(self, error_number):
        """Take the next step, once it is due. A running container crashes with that error."""
        if "running" in self.state:
            self._crash(error_number)
        elif "terminated" in self.state and self.back_off:
            message = (
                f"back-off {_as_go_duration(self.back_off)} restarting failed "
                f"container={self._container['name']} pod={self.pod_reference}"
            )
            waiting = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
            self.last_state, self.state = self.state, waiting
            self._due_at = monotonic() + self.back_off - _SYNC_SECONDS
        else:
            self.last_state = self.state if "terminated" in self.state else self.last_state
            self.restarts += 1
            self._run()

    def _run(self):
        self.state = {"running": {"startedAt": self._now()}}
        self._due_at = monotonic() + _LIFE_SECONDS

    def _crash(self, error_number):
        ending = {"exitCode": 1, "reason": "Error", "finishedAt": self._now()}
        if self._container["terminationMessagePolicy"] == "FallbackToLogsOnError":
            ending["message"] = last_output_of_server(error_number)
        self.state = {"terminated": self.state["running"] | ending}
        self._due_at = monotonic() + _SYNC_SECONDS


def _as_go_duration(seconds):
    return f"{seconds // 60}m{seconds % 60}s" if seconds >= 60 else f"{seconds}s"
