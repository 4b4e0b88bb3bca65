"""The record's format and bounds, and how its parts join. No cluster is needed."""

import gzip
import json
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from jupyterhub_va_guard.rules import incidents, record
from jupyterhub_va_guard.rules.facts import Claim
from jupyterhub_va_guard.rules.incidents import Incident, Summary
from jupyterhub_va_guard.rules.record import Dropped, Record, Unreadable

SAMPLE = (Path(__file__).parents[1] / "records/format-1.jsonl").read_bytes()
NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def volume(name, began, ended=None, outcome=None, **more):
    values = {"cause": "may-be-writing", "mode": "pin", "attachment_uid": "va", "claim_uid": "c"}
    outcome = outcome or ("open" if ended is None else "detached")
    end = None if ended is None else at(ended)
    return Incident(name, "volume", at(began), outcome, ended=end, **values | more)


def stored(entries, now=NOON):
    return record.decode(record.encode(Record().updated(entries, Dropped()), now)[1])


def test_format_1_opens_whole_and_is_written_the_same():
    opened = record.decode(gzip.compress(SAMPLE))

    header, *lines = map(json.loads, SAMPLE.splitlines())
    assert opened.dropped.as_json() == header["dropped"]
    for line, entry in zip(lines, opened.incidents, strict=True):
        assert line.items() <= entry.as_json().items()
    _, data = record.encode(Record().updated(opened.incidents, opened.dropped), NOON)
    assert gzip.decompress(data) == SAMPLE
    assert Summary.of(opened.incidents).sentences() == [
        "2 server starts had trouble with a volume: 1 failed, 1 started.",
        "Together they waited for 5 minutes.",
        "The guard saved 1 of them: 1 by releasing the volume.",
        "The guard had a remedy for 1 of them (1 of the 1 that failed), which its mode or its "
        "rights did not allow.",
        "2 volumes got stuck: 1 freed by the guard, 1 still stuck.",
    ]


def test_an_entry_comes_back_as_it_was_given():
    entry = volume("a", 0, 0, server="", held_seconds=0, quote="\n\u2028\udc80")
    assert list(stored([entry]).incidents) == [entry]


def test_fields_and_reasons_of_a_later_version_survive_a_rollback():
    later = SAMPLE.replace(b'"cause":"node-off"', b'"cause":"flood","depth":[3]')

    opened = record.decode(gzip.compress(later))
    _, data = record.encode(opened.updated([volume("new", 0)], Dropped()), NOON)

    assert gzip.decompress(data).startswith(later)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (gzip.compress(SAMPLE.replace(b'"format": 1', b'"format": 2')), "it has format 2"),
        (SAMPLE, "damaged"),
        (gzip.compress(SAMPLE)[:-20], "cut short"),
        (gzip.compress(b""), "damaged"),
        (gzip.compress(SAMPLE + b"[]\n"), "damaged"),
        (gzip.compress(SAMPLE.replace(b'"worker-3"', b"3")), "an odd node"),
        (gzip.compress(SAMPLE.replace(b":41+00:00", b":41")), "not in UTC"),
        (gzip.compress(SAMPLE + b" " * 2**26, 1), "far too large"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, why):
    with pytest.raises(Unreadable, match=why):
        record.decode(data)


def test_old_entries_go_and_are_counted_but_an_open_one_stays():
    days = 86400
    entries = [volume("old", -95 * days, -94 * days), volume("open", -99 * days), volume("a", 0, 1)]

    kept = stored(entries)

    assert {each.id for each in kept.incidents} == {"open", "a"}
    assert kept.dropped == Dropped(1, at(-95 * days))
    assert kept.dropped.warning(since=at(-30 * days)) is None
    assert "dropped 1 of its oldest" in kept.dropped.warning(since=at(-100 * days))


@pytest.mark.parametrize(("count", "quote_bytes"), [(5200, 0), (4000, 200)])
def test_size_is_bounded_and_the_newest_stay(count, quote_bytes):
    noise = random.Random(0)
    entries = [
        volume(str(n), n, n + 1, quote=noise.randbytes(quote_bytes).hex()) for n in range(count)
    ]

    kept, data = record.encode(Record().updated(entries, Dropped()), at(count))

    assert len(data) <= record.MOST_BYTES and 2000 < len(kept.lines) <= record.MOST_ENTRIES
    assert list(kept.incidents) == entries[kept.dropped.count :]
    assert kept.dropped.until == entries[kept.dropped.count - 1].began


def test_hubs_and_sweeps_parts_are_one_entry_even_if_their_clocks_differ():
    hubs = volume("hub", 0, 3, user="ada", claim="claim-ada", unused_remedy="release")
    for skew in (-10, 0, 10):
        sweeps = volume("sweep", skew, skew + 3, cause="node-off", actions=("release",), proof="p")

        (whole,) = incidents.joined([hubs, sweeps])

        assert (whole.user, whole.cause, whole.proof) == ("ada", "node-off", "p")
        assert whole.was_freed and whole.unused_remedy is None


def test_an_attachment_that_is_stuck_twice_has_two_entries():
    parts = [volume("a", 0, 60, "in-use"), volume("b", 1, 61, "in-use"), volume("c", 100)]
    assert [each.outcome for each in incidents.joined(parts)] == ["open", "in-use"]


def test_an_end_that_was_seen_wins_over_a_guard_that_went_away():
    left_open, lost_track = volume("a", 0), volume("b", 1, 500, "unknown")
    manual = volume("c", 80, 90, cause="manual", actions=("release",))

    (whole,) = incidents.joined([left_open, lost_track, manual])

    assert (whole.outcome, whole.seconds, whole.cause) == ("detached", 90, "may-be-writing")
    assert lost_track.seconds is None


def test_a_claim_names_the_sweeps_entry_unless_its_user_was_deleted():
    claims = {"c": Claim("jhub", "claim-ada", "c", "pv-ada", user="ada")}
    sweeps = volume("sweep", 0, 9)
    hubs = record.forgetting(replace(sweeps.named_after(claims["c"]), id="hub", quote="/ada"))

    assert incidents.with_names([sweeps], claims)[0].user == "ada"
    assert "ada" not in str(incidents.with_names(incidents.joined([sweeps, hubs]), claims))
