import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** The Java consumer, without copies. */
public final class Consume {
    private static final Map<String, Object> TUNING = Map.of(
            "auto.offset.reset", "earliest",
            "isolation.level", "read_committed",
            "check.crcs", true,
            "max.poll.records", 10_000,
            "receive.buffer.bytes", -1);

    private Consume() {}

    public static void main(String[] args) throws Exception {
        Pass.forEach(args, TUNING, Consume::run);
    }

    private static void run(Pass pass) throws IOException {
        pass.config.put("group.id", "bench-" + UUID.randomUUID());
        var bytes = new ByteBufferDeserializer();
        try (var consumer = new KafkaConsumer<>(pass.config, bytes, bytes)) {
            consumer.subscribe(pass.topics);
            Tally tally = new Tally();
            List<Long> delays = new ArrayList<>();
            while (tally.records < pass.records) {
                var records = consumer.poll(Duration.ofSeconds(1));
                tally(records, tally);
                if (pass.job.equals("commit")) {
                    commitEach(records, consumer);
                } else if (pass.job.equals("listen")) {
                    records.forEach(record -> delays.add(delay(record.value())));
                }
            }
            pass.finish(tally.records, tally.checksum, delays);
        }
    }

    // A method of its own, so that the JIT compiles the hot loop whole.
    private static void tally(ConsumerRecords<ByteBuffer, ByteBuffer> records, Tally tally) {
        for (var record : records) {
            tally.add(record.offset(), record.key(), record.value());
        }
    }

    private static void commitEach(ConsumerRecords<ByteBuffer, ByteBuffer> records, Consumer<?, ?> consumer) {
        for (var record : records) {
            var partition = new TopicPartition(record.topic(), record.partition());
            consumer.commitSync(Map.of(partition, new OffsetAndMetadata(record.offset() + 1)));
        }
    }

    private static long delay(ByteBuffer value) {
        long sent = Long.parseLong(StandardCharsets.US_ASCII.decode(value).toString());
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()) - sent;
    }
}
