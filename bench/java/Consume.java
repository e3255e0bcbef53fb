import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** The Java consumer, without copies. Its command line is that of {@code bench/harness}. */
public final class Consume {
    private Consume() {}

    public static void main(String[] args) throws IOException {
        Map<String, Object> config = new HashMap<>(Map.of(
                "bootstrap.servers", args[0],
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed",
                "check.crcs", true,
                "max.poll.records", 10_000,
                "receive.buffer.bytes", -1));
        List<String> rest = Arrays.asList(args).subList(1, args.length);
        for (String arg : rest) {
            String[] setting = arg.split("=", 2);
            if (setting.length == 2) {
                config.put(setting[0], setting[1]);
            }
        }
        for (String arg : rest) {
            if (!arg.contains("=")) {
                String[] pass = arg.split(":");
                config.put("group.id", "bench-" + UUID.randomUUID());
                read(config, pass[0], Long.parseLong(pass[1]));
            }
        }
    }

    private static void read(Map<String, Object> config, String topic, long expected) throws IOException {
        long cpuAtStart = cpuNanos();
        long start = System.nanoTime();
        try (var consumer = new KafkaConsumer<>(config, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            consumer.subscribe(List.of(topic));
            Tally tally = new Tally();
            while (tally.records < expected) {
                tally(consumer.poll(Duration.ofSeconds(1)), tally);
            }
            System.out.printf(
                    Locale.ROOT,
                    "{\"records\":%d,\"checksum\":%d,\"seconds\":%.6f,\"cpu_seconds\":%.6f,\"peak_rss_kib\":%s}%n",
                    tally.records,
                    tally.checksum,
                    (System.nanoTime() - start) / 1e9,
                    (cpuNanos() - cpuAtStart) / 1e9,
                    peakRssKib());
        }
    }

    // A method of its own, so that the JIT compiles the hot loop whole.
    private static void tally(ConsumerRecords<ByteBuffer, ByteBuffer> records, Tally tally) {
        for (var record : records) {
            tally.add(record.offset(), record.key(), record.value());
        }
    }

    private static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private static String peakRssKib() throws IOException {
        return Files.readAllLines(Path.of("/proc/self/status")).stream()
                .filter(line -> line.startsWith("VmHWM:"))
                .findFirst()
                .orElseThrow()
                .replaceAll("\\D", "");
    }
}
