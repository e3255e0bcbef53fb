"""A librdkafka group member that prints the events of Java's VerifiableConsumer.

Usage: member.py TOPIC KEY=VALUE...

It commits after each poll, leaves on SIGTERM, and dies when its input closes.
"""

import json
import os
import signal
import sys
import threading

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition


def emit(name: str, **fields: object) -> None:
    print(json.dumps({"name": name, **fields}), flush=True)


def emit_partitions(name: str, partitions: list[TopicPartition]) -> None:
    emit(
        name,
        partitions=[{"topic": p.topic, "partition": p.partition} for p in partitions],
    )


def text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="replace")


def die_with_parent() -> None:
    # Unbuffered, so that this thread holds no lock when the interpreter exits.
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(1)


class Member:
    """Prints records and commits them, at the latest when they are revoked."""

    def __init__(self, topic: str, config: dict[str, str]) -> None:
        self.uncommitted: dict[tuple[str, int], int] = {}
        self.consumer = Consumer({"enable.auto.commit": "false", **config})
        self.consumer.subscribe(
            [topic], on_assign=self.on_assign, on_revoke=self.on_revoke
        )

    def on_assign(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        emit_partitions("partitions_assigned", partitions)

    def on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.commit()
        emit_partitions("partitions_revoked", partitions)

    def poll(self) -> None:
        # One record at a time: a batch call can return records of a partition
        # that was revoked during that same call.
        for _ in range(500):
            message = self.consumer.poll(0 if self.uncommitted else 0.1)
            if message is None:
                break
            self.process(message)
        self.commit()

    def process(self, message: Message) -> None:
        topic, partition = message.topic(), message.partition()
        offset = message.offset()
        if message.error() or topic is None or partition is None or offset is None:
            print(message.error(), file=sys.stderr)
            return
        emit(
            "record_data",
            topic=topic,
            partition=partition,
            offset=offset,
            key=text(message.key()),
            value=text(message.value()),
        )
        self.uncommitted[topic, partition] = offset + 1

    def commit(self) -> None:
        offsets = [TopicPartition(t, p, o) for (t, p), o in self.uncommitted.items()]
        self.uncommitted.clear()
        if not offsets:
            return
        try:
            results = self.consumer.commit(offsets=offsets, asynchronous=False)
            success = not any(result.error for result in results)
        except KafkaException as error:
            print(error, file=sys.stderr)
            success = False
        emit(
            "offsets_committed",
            offsets=[
                {"topic": p.topic, "partition": p.partition, "offset": p.offset}
                for p in offsets
            ],
            success=success,
        )


def main() -> None:
    threading.Thread(target=die_with_parent, daemon=True).start()
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

    topic, *settings = sys.argv[1:]
    member = Member(topic, dict(setting.split("=", 1) for setting in settings))
    emit("startup_complete")
    while not stopping.is_set():
        member.poll()
    member.consumer.close()
    emit("shutdown_complete")


if __name__ == "__main__":
    main()
