"""Apache Kafka on loopback, as one broker or three, and an independent client of it."""

import atexit
import json
import signal
import socket
import struct
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from certificates import Authority
from kafka_log import cut
from kafka_node import QUICK_START, Node
from product import PATIENCE_SECONDS, eventually

# A tombstone that a topic keeps for no longer than this is one that `Cluster.compact` waits to see purged.
SHORT_RETENTION_MILLIS = 10_000


@dataclass(frozen=True)
class Message:
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


def to_bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def free_port() -> int:
    """One that refuses connections until a server asks for it by number. The system gives it to nobody else."""
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return int(holder.getsockname()[1])


class Cluster:
    """Whatever answers at `address`, as confluent-kafka sees it."""

    # How many copies a new topic has, unless a test says.
    REPLICAS = 1

    def __init__(self, address: str) -> None:
        self.address = address
        self._producer: Producer | None = None

    def _settings(self, more: dict[str, Any] | None = None) -> dict[str, Any]:
        usual = {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        return usual | {"retry.backoff.ms": 20, "retry.backoff.max.ms": 200} | (more or {})

    def admin(self) -> AdminClient:
        return AdminClient(self._settings())

    def producer(self, settings: dict[str, Any] | None = None) -> Producer:
        # Without idempotence, the retries on a new topic can put messages out of order.
        usual = {"enable.idempotence": True, "linger.ms": 1, "message.max.bytes": 64 << 20}
        return Producer(self._settings(usual | (settings or {})))

    def consumer(self, settings: dict[str, Any] | None = None) -> Consumer:
        usual = {
            "group.id": uuid.uuid4().hex,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 10,
        }
        return Consumer(self._settings(usual | (settings or {})))

    def partitions(self, topic: str) -> int:
        """0 if there is no such topic."""
        found = self.admin().list_topics(timeout=PATIENCE_SECONDS).topics.get(topic)
        return len(found.partitions) if found else 0

    def leader(self, topic: str, partition: int = 0) -> int:
        """The broker's number, or -1 while the partition has no leader."""
        return int(self.admin().list_topics(timeout=PATIENCE_SECONDS).topics[topic].partitions[partition].leader)

    def _is_whole(self) -> bool:
        """Whether every partition has a leader, and all its replicas in sync."""
        cluster = self.admin().list_topics(timeout=PATIENCE_SECONDS)
        partitions = [partition for topic in cluster.topics.values() for partition in topic.partitions.values()]
        has_brokers = len(cluster.brokers) == self.REPLICAS
        return has_brokers and all(p.leader >= 0 and len(p.isrs) == len(p.replicas) for p in partitions)

    def create_topic(
        self,
        name: str | None = None,
        partitions: int = 1,
        config: dict[str, str] | None = None,
        replicas: int | None = None,
    ) -> str:
        """Its name, which by default is one that no other test has."""
        name, admin = name or topic_name(), self.admin()
        topic = NewTopic(name, partitions, replicas or self.REPLICAS, config=config or {})
        admin.create_topics([topic])[name].result(PATIENCE_SECONDS)
        eventually(lambda: self.partitions(name), partitions)
        return name

    def topic_settings(self, topic: str) -> dict[str, str]:
        """Its whole configuration, with the defaults."""
        admin = self.admin()
        (outcome,) = admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
        return {name: entry.value for name, entry in outcome.result(PATIENCE_SECONDS).items()}

    def alter_topic(self, topic: str, settings: dict[str, str]) -> None:
        """Sets these, and leaves the others as they are."""
        admin = self.admin()
        entries = [ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET) for setting in settings.items()]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        admin.incremental_alter_configs([resource])[resource].result(PATIENCE_SECONDS)
        eventually(lambda: settings.items() <= self.topic_settings(topic).items())

    def offsets(self, topic: str, partition: int = 0) -> tuple[int, int]:
        """The partition's first offset, and the one that its next message will have."""
        admin, place = self.admin(), TopicPartition(topic, partition)

        def ask(which: OffsetSpec) -> int:
            return int(admin.list_offsets({place: which})[place].result(PATIENCE_SECONDS).offset)

        return ask(OffsetSpec.earliest()), ask(OffsetSpec.latest())

    def compact(self, topic: str) -> None:
        """Waits until a compacted topic has one message for each key, and no tombstone if it keeps them briefly.

        The cleaner leaves a partition's newest segment alone, and looks only at a partition that has grown. So this
        writes transactions and aborts them, which uses offsets up but shows a reader nothing.
        """
        before = self.topic_settings(topic)
        assert "compact" in before["cleanup.policy"], f"{topic} is not compacted"
        purges = int(before["delete.retention.ms"]) <= SHORT_RETENTION_MILLIS
        eager = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0.0", "min.compaction.lag.ms": "0"}
        self.alter_topic(topic, eager)
        producer = self.producer({"transactional.id": f"compact-{topic}"})
        producer.init_transactions(PATIENCE_SECONDS)

        def is_clean() -> bool:
            producer.begin_transaction()
            for partition in range(self.partitions(topic)):
                self.produce(topic, [("aborted", "aborted")], producer, partition=partition)
            producer.abort_transaction(PATIENCE_SECONDS)
            time.sleep(0.25)
            messages = self.read(topic)
            has_repeats = len({(message.partition, message.key) for message in messages}) < len(messages)
            return not has_repeats and not (purges and any(message.value is None for message in messages))

        eventually(is_clean)
        self.alter_topic(topic, {name: before[name] for name in eager})

    def grow_topic(self, topic: str, partitions: int) -> None:
        admin, self._producer = self.admin(), None
        admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(PATIENCE_SECONDS)
        eventually(lambda: self.partitions(topic), partitions)

    def delete_topic(self, topic: str) -> None:
        admin, self._producer = self.admin(), None
        admin.delete_topics([topic])[topic].result(PATIENCE_SECONDS)
        eventually(lambda: self.partitions(topic), 0)

    def delete_every_topic(self) -> None:
        for topic in self.admin().list_topics(timeout=PATIENCE_SECONDS).topics:
            if not topic.startswith("__"):
                self.delete_topic(topic)

    def expire(self, topic: str, before: int, partition: int = 0) -> None:
        """Drops the messages before an offset, as retention would."""
        admin = self.admin()
        for outcome in admin.delete_records([TopicPartition(topic, partition, before)]).values():
            outcome.result(PATIENCE_SECONDS)

    def produce(self, topic: str, messages: Iterable[Any], producer: Producer | None = None, **options: Any) -> None:
        """Each is a value or a (key, value) tuple: bytes, text, None, or else something to write as JSON.

        `options`, such as `partition` and `timestamp`, apply to them all.
        """
        if producer is None:
            producer = self._producer = self.producer() if self._producer is None else self._producer
        outcomes: list[KafkaError | None] = []
        for message in messages:
            key, value = message if isinstance(message, tuple) else (None, message)
            producer.produce(
                topic, to_bytes(value), to_bytes(key), on_delivery=lambda error, _: outcomes.append(error), **options
            )
        assert producer.flush(PATIENCE_SECONDS) == 0
        assert not any(outcomes), next(filter(None, outcomes))

    def read(self, topic: str) -> list[Message]:
        """Every committed message, by partition and offset. A missing topic has none."""
        unread, messages = set(range(self.partitions(topic))), []
        consumer, deadline = self.consumer(), time.monotonic() + PATIENCE_SECONDS
        try:
            # Knowing the leaders saves half a second.
            consumer.list_topics(timeout=PATIENCE_SECONDS)
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
            while unread:
                assert time.monotonic() < deadline, f"partitions {unread} of {topic} did not end"
                if (got := consumer.poll(0.1)) is None:
                    continue
                error, partition = got.error(), got.partition() or 0
                if error is None:
                    messages.append(Message(partition, got.offset() or 0, got.key(), got.value()))
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(partition)
                else:
                    raise KafkaException(error)
        finally:
            consumer.close()
        return sorted(messages, key=lambda message: (message.partition, message.offset))

    def options(self, topic: str) -> str:
        """What a source or a sink needs in its WITH clause."""
        return f"connector = 'kafka', brokers = '{self.address}', topic = '{topic}'"


@dataclass(frozen=True)
class User:
    """One who logs in to a broker over TLS, by either kind of SCRAM."""

    name: str
    password: str
    broker: "Broker"

    def options(self, topic: str) -> str:
        """What a source or a sink needs in its WITH clause. A data folder would refuse the written password."""
        return f"""connector = 'kafka', brokers = '{self.broker.sasl_address}', topic = '{topic}',
            "kafka.security.protocol" = 'SASL_SSL', "kafka.ssl.ca.location" = '{self.broker.authority}',
            "kafka.sasl.mechanism" = 'SCRAM-SHA-512',
            "kafka.sasl.username" = '{self.name}', "kafka.sasl.password" = '{self.password}'"""


class Broker(Cluster):
    """A cluster of one. It starts at once, and again on the same ports and folder after `stop` or `kill`.

    | Listener       | Takes                                          | Who may do everything there |
    | `address`      | Anyone, in plain text                          | Anyone                      |
    | `ssl_address`  | TLS with a certificate from `authority`        | `client_certificate`        |
    | `sasl_address` | TLS with PLAIN, SCRAM or unsecured OAUTHBEARER | The user `SUPERUSER`        |

    A token's user is its claim `sub`. `settings` are further settings of the broker.
    """

    SUPERUSER, PASSWORD = "ana", "open-sesame-7"

    def __init__(
        self, folder: Path, settings: Mapping[str, str] | None = None, java_flags: Sequence[str] = QUICK_START
    ) -> None:
        self.folder, self.port = folder, free_port()
        super().__init__(f"127.0.0.1:{self.port}")
        self.ssl_address, self.sasl_address, controller = (f"127.0.0.1:{free_port()}" for _ in range(3))
        authority = Authority(folder / "tls")
        self.authority = authority.pem
        self.client_certificate, self.client_key = authority.issue("client")
        certificate, key = authority.issue("broker")
        (folder / "keystore.pem").write_text(key.read_text() + certificate.read_text())
        listeners = {
            "PLAINTEXT": self.address,
            "SSL": self.ssl_address,
            "SASL_SSL": self.sasl_address,
            "CONTROLLER": controller,
        }
        modules = {
            "plain": f'plain.PlainLoginModule required user_{self.SUPERUSER}="{self.PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
        }
        usual = {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": ",".join(f"{name}://{address}" for name, address in listeners.items()),
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "offsets.topic.replication.factor": "1",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(folder / "keystore.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.authority),
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:CN=client;User:{self.SUPERUSER}",
        }
        for name, module in modules.items():
            usual[f"listener.name.sasl_ssl.{name}.sasl.jaas.config"] = f"org.apache.kafka.common.security.{module};"
        self._node = Node(folder, 1, self.port, usual | dict(settings or {}), java_flags)
        try:
            self.start()
            self._add_user(self.SUPERUSER, self.PASSWORD)
        except BaseException:
            self.kill()
            raise

    def start(self) -> None:
        self._node.launch()
        eventually(self._node.listens)
        eventually(self._is_whole)

    def stop(self) -> None:
        """By SIGTERM."""
        self._producer = None
        self._node.stop()

    def kill(self) -> None:
        self._producer = None
        self._node.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """During the block its connections stay open, and nothing is answered."""
        self._node.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._node.send_signal(signal.SIGCONT)

    def lose_tail(self, topic: str, partition: int, messages: int) -> None:
        """Restarts it without a partition's last offsets, as the unclean election of a replica that lags would."""
        end = self.offsets(topic, partition)[1] - messages
        self.stop()
        cut(self._node.data / f"{topic}-{partition}", end)
        self.start()
        assert self.offsets(topic, partition)[1] == end

    def new_user(self) -> User:
        """One who has no rights."""
        user = User(f"u-{uuid.uuid4().hex[:12]}", uuid.uuid4().hex, self)
        self._add_user(user.name, user.password)
        return user

    def _add_user(self, name: str, password: str) -> None:
        admin = self.admin()
        for mechanism in ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512:
            credential = UserScramCredentialUpsertion(name, ScramCredentialInfo(mechanism, 4096), password.encode())
            admin.alter_user_scram_credentials([credential])[name].result(PATIENCE_SECONDS)
        self._catch_up()

    def allow(self, user: User, operation: str, kind: str, name: str, prefixed: bool = False) -> None:
        """Adds an ACL, such as `"Read", "topic", "orders"`. A kind may also be `group` or `transactional_id`."""
        kinds = {known.name.replace("_", ""): known for known in ResourceType} | {"CLUSTER": ResourceType.BROKER}
        operations = {known.name.replace("_", ""): known for known in AclOperation}
        binding = AclBinding(
            kinds[kind.upper().replace("_", "")],
            name,
            ResourcePatternType.PREFIXED if prefixed else ResourcePatternType.LITERAL,
            f"User:{user.name}",
            "*",
            operations[operation.upper().replace("_", "")],
            AclPermissionType.ALLOW,
        )
        admin = self.admin()
        admin.create_acls([binding])[binding].result(PATIENCE_SECONDS)
        self._catch_up()

    def limit(self, user: User, producer_byte_rate: int) -> None:
        """Sets a quota. librdkafka has no call for that, so this sends version 0 of AlterClientQuotas itself."""

        def text(value: str) -> bytes:
            return len(value).to_bytes(2) + value.encode()

        one, alter_client_quotas = (1).to_bytes(4), 49
        header = struct.pack(">hhi", alter_client_quotas, 0, 0) + text("tests")
        entity = text("user") + text(user.name)
        change = text("producer_byte_rate") + struct.pack(">d?", producer_byte_rate, False)
        request = header + one + one + entity + one + change + struct.pack(">?", False)
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS) as connection:
            connection.sendall(len(request).to_bytes(4) + request)
            with connection.makefile("rb") as stream:
                response = stream.read(int.from_bytes(stream.read(4)))
        # The error code follows the request's number, the time throttled and the count of entries.
        assert response[12:14] == b"\0\0", response
        self._catch_up()

    def _catch_up(self) -> None:
        """Waits until the broker has applied all that the controller has accepted, which it does in order."""
        self.delete_topic(self.create_topic())


class ReplicatedCluster(Cluster):
    """The brokers 1, 2 and 3. Each is a controller too, so nothing is elected or written unless two of them run."""

    REPLICAS = 3

    def __init__(self, folder: Path) -> None:
        ports = {number: free_port() for number in (1, 2, 3)}
        controllers = {number: f"127.0.0.1:{free_port()}" for number in ports}
        super().__init__(",".join(f"127.0.0.1:{port}" for port in ports.values()))
        self.nodes: dict[int, Node] = {}
        for number, port in ports.items():
            settings = {
                "controller.quorum.voters": ",".join(f"{voter}@{address}" for voter, address in controllers.items()),
                "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controllers[number]}",
                "default.replication.factor": "3",
                "min.insync.replicas": "2",
                "replica.fetch.backoff.ms": "100",
            }
            self.nodes[number] = Node(folder / str(number), number, port, settings)
        try:
            self.start(*self.nodes)
        except BaseException:
            self.kill(*self.nodes)
            raise

    def start(self, *nodes: int) -> None:
        """If all three then run, this also waits until every replica has caught up."""
        for number in nodes:
            self.nodes[number].launch()
        for number in nodes:
            eventually(self.nodes[number].listens)
        if all(node.is_running for node in self.nodes.values()):
            eventually(self._is_whole)

    def stop(self, node: int) -> None:
        """By SIGTERM, so that it hands its partitions over first."""
        self.nodes[node].stop()

    def kill(self, *nodes: int) -> None:
        """The others elect new leaders some three seconds later."""
        for number in nodes:
            self.nodes[number].kill()


def topic_name() -> str:
    return f"t-{uuid.uuid4().hex[:12]}"
