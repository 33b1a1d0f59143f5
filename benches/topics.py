"""A Kafka topic on librdkafka's mock broker, on loopback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ctypes import CDLL, c_char_p, c_void_p, create_string_buffer
from importlib.metadata import files

from confluent_kafka import Producer


@contextmanager
def mock_topic(name: str, partitions: int, values: Iterable[bytes]) -> Iterator[str]:
    """Gives the broker's address. Only the C library, which the package brings, can choose a mock's partitions."""
    [path] = (
        file.locate()
        for file in files("confluent-kafka") or []
        if file.match("librdkafka*.so*") or file.match("librdkafka*.dylib")
    )
    library = CDLL(str(path))
    library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = c_char_p
    host = c_void_p(library.rd_kafka_new(0, None, create_string_buffer(512), 512))
    mock = c_void_p(library.rd_kafka_mock_cluster_new(host, 1))
    library.rd_kafka_mock_topic_create(mock, name.encode(), partitions, 1)
    servers = library.rd_kafka_mock_cluster_bootstraps(mock).decode()
    producer = Producer({"bootstrap.servers": servers, "queue.buffering.max.messages": 0, "linger.ms": 500})
    for number, value in enumerate(values):
        producer.produce(name, value, partition=number % partitions)
    producer.flush()
    yield servers
    library.rd_kafka_mock_cluster_destroy(mock)
