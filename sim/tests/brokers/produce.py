"""Writes the numbers 0 to 499 to a topic with librdkafka, a hundred with each codec."""

import sys

from confluent_kafka import Producer


def main(bootstrap: str, topic: str) -> None:
    for index, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        producer = Producer(
            {
                "bootstrap.servers": bootstrap,
                "enable.idempotence": True,
                "compression.type": codec,
            }
        )
        for number in range(100 * index, 100 * index + 100):
            producer.produce(topic, str(number))
        if producer.flush(30):
            sys.exit(f"records compressed with {codec} were not delivered")


if __name__ == "__main__":
    main(*sys.argv[1:])
