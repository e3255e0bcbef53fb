import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Named producers. The name of a transactional one is also its transactional id. */
final class Producers {
    record Open(String producer, boolean transactional, Map<String, String> settings) {}

    record Header(String key, byte[] value) {}

    record Outgoing(int partition, byte[] key, byte[] value, List<Header> headers, Long timestamp) {}

    record Send(String producer, String topic, List<Outgoing> records) {}

    record Numbered(String producer, String topic, List<Integer> partitions, long start, long end, int size) {}

    record SendOffsets(String producer, String group, List<Groups.Commit> commits) {}

    private static final Map<String, KafkaProducer<byte[], byte[]>> OPEN = new ConcurrentHashMap<>();

    private Producers() {}

    static void open(Map<String, Object> config, Open open) {
        // Only a flush or a full batch sends anything, so tests decide where batches end.
        config.put("linger.ms", 60_000);
        config.put("batch.size", 1_000_000);
        config.put("max.request.size", 128 << 20);
        config.put("buffer.memory", 128 << 20);
        // With more in flight, a retry of a partition's very first batch can be overtaken.
        config.put("max.in.flight.requests.per.connection", 1);
        if (open.transactional()) {
            config.put("transactional.id", open.producer());
            config.put("transaction.timeout.ms", 600_000);
        }
        config.putAll(open.settings());
        var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        OPEN.put(open.producer(), producer);
        if (open.transactional()) {
            producer.initTransactions();
        }
    }

    static List<Long> send(Send send) throws Exception {
        var producer = OPEN.get(send.producer());
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        for (Outgoing out : send.records()) {
            Integer partition = out.partition() < 0 ? null : out.partition();
            var record = new ProducerRecord<>(send.topic(), partition, out.timestamp(), out.key(), out.value());
            out.headers().forEach(header -> record.headers().add(header.key(), header.value()));
            sent.add(producer.send(record));
        }
        producer.flush();
        List<Long> offsets = new ArrayList<>();
        for (var future : sent) {
            offsets.add(future.get().offset());
        }
        return offsets;
    }

    static void sendNumbered(Numbered numbered) throws Exception {
        // Bounds the helper's memory, however many records are asked for.
        int chunk = Math.max(1, Math.min(50_000, (16 << 20) / Math.max(1, numbered.size())));
        List<Outgoing> records = new ArrayList<>();
        for (int partition : numbered.partitions()) {
            for (long n = numbered.start(); n < numbered.end(); n++) {
                String key = Long.toString(n);
                String value = key + ".".repeat(Math.max(0, numbered.size() - key.length()));
                records.add(new Outgoing(partition, ascii(key), ascii(value), List.of(), null));
                if (records.size() == chunk) {
                    send(new Send(numbered.producer(), numbered.topic(), records));
                    records.clear();
                }
            }
        }
        send(new Send(numbered.producer(), numbered.topic(), records));
    }

    static void begin(String name) {
        OPEN.get(name).beginTransaction();
    }

    // The constructor is the only way to name a group without joining it.
    @SuppressWarnings("removal")
    static void sendOffsets(SendOffsets send) {
        var group = new ConsumerGroupMetadata(send.group(), -1, "", Optional.empty());
        OPEN.get(send.producer()).sendOffsetsToTransaction(Groups.byPartition(send.commits()), group);
    }

    static void commit(Admin admin, String name) throws Exception {
        OPEN.get(name).commitTransaction();
        awaitMarkers(admin, name);
    }

    static void abort(Admin admin, String name) throws Exception {
        OPEN.get(name).abortTransaction();
        awaitMarkers(admin, name);
    }

    /** Closes by force, which leaves a transaction open as a crash would. */
    static void close(String name) {
        var producer = OPEN.remove(name);
        if (producer != null) {
            producer.close(Duration.ZERO);
        }
    }

    private static void awaitMarkers(Admin admin, String name) throws Exception {
        var ended = Set.of(
                TransactionState.COMPLETE_COMMIT, TransactionState.COMPLETE_ABORT, TransactionState.EMPTY);
        Wait.until(
                "the transaction's markers are written",
                () -> ended.contains(admin.describeTransactions(List.of(name)).description(name).get().state()));
    }

    private static byte[] ascii(String text) {
        return text.getBytes(StandardCharsets.US_ASCII);
    }
}
