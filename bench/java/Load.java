import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Fills empty topics with seeded records, and prints the checksum that a reader must find.
 *
 * <p>Usage: BOOTSTRAP TOPICS PARTITIONS RECORDS KEY_BYTES VALUE_BYTES|json HEADERS ABORTED CODEC
 * BATCH_BYTES. A batch of 0 bytes means one record. ABORTED transactions precede each that commits.
 */
public final class Load {
    private static final int TRANSACTION_RECORDS = 5000;

    private final Content content = new Content();
    private final Tally tally = new Tally();
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private final Callback onSent = (metadata, error) -> {
        if (error != null) {
            failure.set(error);
        }
    };

    private final KafkaProducer<byte[], byte[]> producer;
    private final int keyBytes;
    private final boolean json;
    private final int valueBytes;
    private final int headers;

    private Load(KafkaProducer<byte[], byte[]> producer, String[] args) {
        this.producer = producer;
        keyBytes = Integer.parseInt(args[4]);
        json = args[5].equals("json");
        valueBytes = json ? 0 : Integer.parseInt(args[5]);
        headers = Integer.parseInt(args[6]);
    }

    public static void main(String[] args) throws Exception {
        String[] topics = args[1].split(",");
        int partitions = Integer.parseInt(args[2]);
        long each = Long.parseLong(args[3]) / partitions / topics.length;
        int aborted = Integer.parseInt(args[7]);
        int batchBytes = Integer.parseInt(args[9]);
        Map<String, Object> config = new HashMap<>(Map.of(
                "bootstrap.servers", args[0],
                "compression.type", args[8],
                "batch.size", batchBytes,
                "linger.ms", 30_000));
        if (aborted > 0) {
            config.put("transactional.id", "load");
        }
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            Load load = new Load(producer, args);
            for (String topic : topics) {
                if (aborted > 0) {
                    load.transact(topic, partitions, each, aborted);
                } else if (batchBytes == 0) {
                    load.interleave(topic, partitions, each);
                } else {
                    load.fill(topic, partitions, each);
                }
            }
            if (load.failure.get() != null) {
                throw load.failure.get();
            }
            System.out.println(load.tally.checksum);
        }
    }

    /** One partition at a time, or a full batch would take the half-full ones along. */
    private void fill(String topic, int partitions, long each) throws Exception {
        for (int partition = 0; partition < partitions; partition++) {
            for (long offset = 0; offset < each; offset++) {
                send(topic, partition, offset, tally);
            }
            producer.flush();
        }
    }

    /** A request carries one batch a partition, so this order needs the fewest. */
    private void interleave(String topic, int partitions, long each) throws Exception {
        for (long n = 0; n < each * partitions; n++) {
            send(topic, (int) (n % partitions), n / partitions, tally);
        }
        producer.flush();
    }

    private void transact(String topic, int partitions, long each, int aborted) throws Exception {
        producer.initTransactions();
        for (long n = 0; n < each / TRANSACTION_RECORDS * (aborted + 1); n++) {
            boolean commits = n % (aborted + 1) == aborted;
            // Each transaction's marker takes an offset too.
            long first = n * (TRANSACTION_RECORDS + 1);
            producer.beginTransaction();
            for (int partition = 0; partition < partitions; partition++) {
                for (long offset = first; offset < first + TRANSACTION_RECORDS; offset++) {
                    send(topic, partition, offset, commits ? tally : new Tally());
                }
                producer.flush();
            }
            if (commits) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
        }
    }

    private void send(String topic, int partition, long offset, Tally into) throws Exception {
        if (failure.get() != null) {
            throw failure.get();
        }
        byte[] key = keyBytes == 0 ? null : content.noise(keyBytes);
        byte[] value = json ? Content.ascii(content.event()) : content.noise(valueBytes);
        var record = new ProducerRecord<>(topic, partition, key, value);
        for (int n = 0; n < headers; n++) {
            record.headers().add(n == 0 ? "source" : "header-" + n, Content.ascii(content.device()));
        }
        producer.send(record, onSent);
        into.add(offset, key == null ? null : ByteBuffer.wrap(key), ByteBuffer.wrap(value));
    }
}
