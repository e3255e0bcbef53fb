import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads a topic with the Java consumer, outside any group. */
final class Reader {
    record Stored(long offset, Integer leaderEpoch, boolean logAppendTime, Producers.Outgoing record) {}

    /** Reading starts at {@code from}, and stops at the end or after at least {@code size} records. */
    record Page(String topic, String isolation, Map<Integer, Long> from, int size) {}

    private Reader() {}

    static List<Stored> read(Map<String, Object> config, Page page) throws Exception {
        String topic = page.topic();
        config.put("isolation.level", page.isolation());
        config.put("auto.offset.reset", "earliest");
        config.put("max.poll.records", page.size());
        config.put("fetch.max.wait.ms", 10);
        List<Stored> stored = new ArrayList<>();
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream()
                    .map(info -> new TopicPartition(topic, info.partition()))
                    .toList();
            if (partitions.isEmpty()) {
                throw new IllegalArgumentException("no topic is named " + topic);
            }
            consumer.assign(partitions);
            page.from().forEach((partition, offset) -> consumer.seek(new TopicPartition(topic, partition), offset));
            var ends = consumer.endOffsets(partitions);
            Wait.until(topic + " is read to its end", () -> {
                consumer.poll(Duration.ofMillis(20)).forEach(record -> stored.add(stored(record)));
                return stored.size() >= page.size()
                        || partitions.stream().allMatch(p -> consumer.position(p) >= ends.get(p));
            });
        }
        return stored;
    }

    private static Stored stored(ConsumerRecord<byte[], byte[]> record) {
        var headers = Arrays.stream(record.headers().toArray())
                .map(header -> new Producers.Header(header.key(), header.value()))
                .toList();
        return new Stored(
                record.offset(),
                record.leaderEpoch().orElse(null),
                record.timestampType() == TimestampType.LOG_APPEND_TIME,
                new Producers.Outgoing(
                        record.partition(), record.key(), record.value(), headers, record.timestamp()));
    }
}
