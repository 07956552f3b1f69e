from itertools import product

import mqtt5
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from headrace.integrations.mqtt import v311
from headrace.integrations.mqtt.topics import cover, overlap

TOPICS = ["/".join(levels) for size in range(1, 6) for levels in product("abc", repeat=size)] + ["$SYS/a"]
filters = st.builds(
    lambda levels, end: "/".join(levels + end) or "#",
    st.lists(st.sampled_from("ab+"), max_size=3),
    st.sampled_from([[], ["#"]]),
)


@given(filters)
def test_matching_agrees_with_another_client(filter):
    assert [t for t in TOPICS if overlap(filter, t)] == [t for t in TOPICS if topic_matches_sub(filter, t)]


@given(st.dictionaries(filters, st.integers(0, 2), max_size=5))
def test_a_cover_brings_each_wanted_message_once(wanted):
    covering = cover(wanted)
    for topic in TOPICS:
        got = [qos for filter, qos in covering.items() if overlap(filter, topic)]
        needed = [qos for filter, qos in wanted.items() if overlap(filter, topic)]
        assert len(got) <= 1
        assert max(got, default=-1) >= max(needed, default=-1)


@given(
    st.sampled_from([0, 100, 127, 128, 16_380, 16_384]), st.integers(0, 2), st.booleans(), st.integers(0, 99)
)
def test_an_old_publish_reads_back_and_half_of_one_waits(size, qos, retain, percent):
    packet = mqtt5.PublishPacket("é/ב", b"x" * size, qos=mqtt5.QoS(qos), retain=retain, packet_id=qos or None)
    data = v311.write(packet)
    read, length = v311.read(memoryview(data + b"more"))
    assert (read.write(), length) == (packet.write(), len(data))
    with pytest.raises(IndexError):
        v311.read(memoryview(data[: len(data) * percent // 100]))
