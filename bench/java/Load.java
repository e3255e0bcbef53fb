import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Fills an empty topic with seeded records, and prints the checksum that a reader must find.
 *
 * <p>Usage: BOOTSTRAP TOPIC PARTITIONS RECORDS KEY_BYTES VALUE_BYTES|json CODEC BATCH_BYTES, where
 * a batch of 0 bytes means one record.
 */
public final class Load {
    private static final String[] EVENTS = {"page_view", "click", "add_to_cart", "purchase", "search", "login"};
    private static final String[] COUNTRIES = {"US", "DE", "GB", "FR", "IN", "BR", "JP", "CA", "NG", "AU"};
    private static final String[] DEVICES = {"ios", "android", "desktop", "tablet"};
    private static final String[] SECTIONS = {"books", "garden", "kitchen", "music", "outdoors", "toys", "tools"};

    private final SplittableRandom random = new SplittableRandom(1);
    private final byte[] noise = new byte[4 << 20];
    private final Tally tally = new Tally();
    private final AtomicReference<Exception> failure = new AtomicReference<>();
    private final Callback onSent = (metadata, error) -> {
        if (error != null) {
            failure.set(error);
        }
    };

    private final String topic;
    private final int keyBytes;
    private final boolean json;
    private final int valueBytes;

    private Load(String topic, int keyBytes, String value) {
        this.topic = topic;
        this.keyBytes = keyBytes;
        json = value.equals("json");
        valueBytes = json ? 0 : Integer.parseInt(value);
        random.nextBytes(noise);
    }

    public static void main(String[] args) throws Exception {
        Load load = new Load(args[1], Integer.parseInt(args[4]), args[5]);
        int partitions = Integer.parseInt(args[2]);
        long each = Long.parseLong(args[3]) / partitions;
        int batchBytes = Integer.parseInt(args[7]);
        Map<String, Object> config = Map.of(
                "bootstrap.servers", args[0],
                "compression.type", args[6],
                "batch.size", batchBytes,
                "linger.ms", 30_000);
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            if (batchBytes == 0) {
                // A request carries one batch a partition, so this order needs the fewest.
                for (long n = 0; n < each * partitions; n++) {
                    load.send(producer, (int) (n % partitions), n / partitions);
                }
            } else {
                // One partition at a time, or a full batch would take the half-full ones along.
                for (int partition = 0; partition < partitions; partition++) {
                    for (long offset = 0; offset < each; offset++) {
                        load.send(producer, partition, offset);
                    }
                    producer.flush();
                }
            }
        }
        if (load.failure.get() != null) {
            throw load.failure.get();
        }
        System.out.println(load.tally.checksum);
    }

    private void send(KafkaProducer<byte[], byte[]> producer, int partition, long offset) throws Exception {
        if (failure.get() != null) {
            throw failure.get();
        }
        byte[] key = keyBytes == 0 ? null : noise(keyBytes);
        byte[] value = json ? event() : noise(valueBytes);
        var record = new ProducerRecord<>(topic, partition, key, value);
        if (json) {
            record.headers().add("source", pick(DEVICES).getBytes(StandardCharsets.US_ASCII));
        }
        producer.send(record, onSent);
        tally.add(offset, key == null ? null : ByteBuffer.wrap(key), ByteBuffer.wrap(value));
    }

    private byte[] noise(int length) {
        int start = random.nextInt(noise.length - length);
        return Arrays.copyOfRange(noise, start, start + length);
    }

    private byte[] event() {
        String event = "{\"id\":\"" + new UUID(random.nextLong(), random.nextLong())
                + "\",\"time\":" + (1_700_000_000_000L + tally.records * 3 + random.nextInt(50))
                + ",\"type\":\"" + pick(EVENTS)
                + "\",\"user_id\":" + random.nextInt(1_000_000)
                + ",\"country\":\"" + pick(COUNTRIES)
                + "\",\"device\":\"" + pick(DEVICES)
                + "\",\"url\":\"/shop/" + pick(SECTIONS) + "/item/" + random.nextInt(50_000)
                + "\",\"price\":" + random.nextInt(500) + "." + random.nextInt(10, 100)
                + ",\"quantity\":" + random.nextInt(1, 6)
                + ",\"returning\":" + random.nextBoolean() + "}";
        return event.getBytes(StandardCharsets.US_ASCII);
    }

    private String pick(String[] choices) {
        return choices[random.nextInt(choices.length)];
    }
}
