"""A source and a sink stay exact while the brokers of a replicated cluster, and Viewmill itself, come and go."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from product import eventually
from topics import has_status, numbered, parsed

DATA = ("--data-dir", "data")


class Pipeline:
    """Numbers go from one topic, through a table, to another."""

    def __init__(self, cluster, serve):
        self.cluster, self.serve, self.sent = cluster, serve, 0
        self.source, self.sink = cluster.create_topic(None, 3), cluster.create_topic(None, 3)
        script = f"""
            CREATE TABLE t (n INT) WITH ({cluster.options(self.source)});
            CREATE SINK s FROM t WITH ({cluster.options(self.sink)});
        """
        self.server = serve(script, *DATA)

    @contextmanager
    def under_load(self):
        """Numbers flow before, during and after the block. Each must then be in the table and the sink once."""
        done = threading.Event()

        def feed():
            producer = self.cluster.producer({"sticky.partitioning.linger.ms": 0})
            while not done.wait(0.05):
                self.cluster.produce(self.source, numbered(*range(self.sent, self.sent + 10)), producer)
                self.sent += 10

        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(feed)
            try:
                self.goes_on()
                yield
                self.goes_on()
            finally:
                done.set()
                feeding.result()
        numbers = list(range(self.sent))
        eventually(lambda: [n for (n,) in self.server.sql("SELECT n FROM t ORDER BY n")], numbers)
        eventually(lambda: len(self.cluster.read(self.sink)) >= self.sent)
        has_status(self.server, "sources", "running")
        has_status(self.server, "sinks", "running")
        assert self.server.stop() == 0
        assert sorted(self.delivered()) == [(n, 1) for n in numbers]

    def delivered(self):
        return [(value["n"], value["_diff"]) for _, value in parsed(self.cluster.read(self.sink))]

    def goes_on(self):
        """Waits until a number that has not been sent yet comes out."""
        later = self.sent + 20
        eventually(lambda: (later, 1) in self.delivered())


@pytest.fixture
def pipeline(replicated, serve):
    replicated.start(1, 2, 3)
    return Pipeline(replicated, serve)


def test_a_leader_and_then_viewmill_are_killed(replicated, pipeline):
    with pipeline.under_load():
        # Each broker leads one partition of each new topic, so the sink loses a leader too.
        leader = replicated.leader(pipeline.source, 0)
        replicated.kill(leader)
        eventually(lambda: replicated.leader(pipeline.source, 0) not in (leader, -1))
        pipeline.goes_on()
        pipeline.server.kill()
        pipeline.server = pipeline.serve(None, *DATA)


def test_the_transaction_coordinator_is_killed(replicated, pipeline):
    with pipeline.under_load():
        replicated.kill(replicated.leader("__transaction_state", 0))


def test_the_whole_cluster_is_killed(replicated, pipeline):
    with pipeline.under_load():
        replicated.kill(1, 2, 3)
        replicated.start(1, 2, 3)


def test_a_rolling_restart(replicated, pipeline):
    with pipeline.under_load():
        for node in 1, 2, 3:
            replicated.stop(node)
            replicated.start(node)
