"""Every time that the guard goes by, in seconds, each with its reason."""

# What Kubernetes does

KUBELET_REPORT = 12.0
"""A kubelet reports its unmounts every 10 s, and an ordinary detach begins only then."""
CONTROLLER_CHECK = 60.0
"""Kubernetes notices a deleted attachment only at a check, which comes this often."""
FORCED_DETACH = 360.0
"""Kubernetes takes a volume from a lost node this long after its last pod there has gone."""

# Proofs

SETTLE = 15.0
"""Longer than a kubelet's 10 s between reports and renewals, so that a live one has its say."""
REACTION = 5.0
"""For another controller's next step: an attacher's first retries, an Event, a new attachment."""
LEASE_READ = 2.0
"""Between reads of a Lease. A renewal is then known well within the settle time."""
EVIDENCE = 15.0
"""From the first fresh read to a write. It leaves room for a slow API and a full node."""
SHARED_LIST = 10.0
"""A list of all attachments, which is costly, also serves the nodes that are repaired next."""
EVIDENCE_ON_A_READY_NODE = 3.0
"""From the read of the pods to the deletion of an attachment, which no precondition covers."""

# The controller

RESYNC = 60.0
"""Every volume is looked at this often, whether or not a watch has news of it."""
FIRST_RETRY = 0.25
LONGEST_RETRY = 15.0
"""A failed watch or repair backs off up to this, so that a new right counts soon."""
OVERDUE = 20.0
"""A release that was due this long ago has had a retry, and no spawn waits for it any longer."""
LEAK = 60.0
"""An ordinary detach is over by then."""
SLOW_DETACH = 600.0
"""A driver that reports no error can take minutes under load. Slow is not stale."""
HEARTBEAT = 20.0
"""Between renewals of the guard's own Lease, which lasts for three of them."""

# Requests

REQUEST = 20.0
WRITE_ON_THE_SERVER = 8
"""The API server's own deadline, so that a write cannot sit in a queue while its proof ages."""
WATCH = 120
TRIAL_WATCH = 1
"""A watch that was silent is trusted again once the API server has ended one this short."""
WATCH_LAG = 2.0
"""How far behind a watch that works may be, as while it connects again."""
IDLE = 120.0
"""A profile's namespace is watched for this long after a server there was last heard of."""

# Starts and stops

FIRST_LOOK = 2.0
"""The most that a slow API can delay the creation of a pod."""
GRACE = 3
"""For a kubelet to end a pod and unmount its volumes, before the guard goes on without that."""
QUICK_GLANCE = 0.1
GLANCE = 1.0
"""Between looks at a pod in KubeSpawner's reflector, which cannot announce a change."""
PREEMPTION = 45.0
"""For a pinned pod to get its room: the default grace period of the victims, and some."""
FAILING_WHEN_PINNED = 7.0
"""A kubelet tries a mount for the fifth time after 7.5 s, and next after 15.5 s."""
FAILING_ELSEWHERE = 55.0
"""Its eighth try comes after 63.5 s."""
SLOW = 30.0
"""After this long a step that reports no error is named on the spawn page."""
PIN_RETRY = 60.0
"""For the error of a pinned pod to end, before the one more try that a stuck volume gets."""
SICK_NODE = 600.0
"""Pods keep off a node for this long after it failed a volume that then worked elsewhere."""
MOVE = 30.0
"""What a start on another node needs at least: a detach, an attach and two kubelet reports."""
LAST_MOMENT = 3.0
"""Before the hub's own timeout, which names no cause."""
