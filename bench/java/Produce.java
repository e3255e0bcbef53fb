import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java producer, with no callbacks. */
public final class Produce {
    private Produce() {}

    public static void main(String[] args) throws Exception {
        byte[][][] sample = Files.readAllLines(Path.of(System.getenv("BENCH_SAMPLE"))).stream()
                .map(line -> Arrays.stream(line.split("\t"))
                        .map(part -> part.getBytes(StandardCharsets.US_ASCII))
                        .toArray(byte[][]::new))
                .toArray(byte[][][]::new);
        Pass.forEach(args, Map.of("send.buffer.bytes", -1), pass -> run(pass, sample));
    }

    private static void run(Pass pass, byte[][][] sample) throws IOException {
        var bytes = new ByteArraySerializer();
        String topic = pass.topics.get(0);
        try (var producer = new KafkaProducer<>(pass.config, bytes, bytes)) {
            for (long n = 0; n < pass.records; n++) {
                send(producer, topic, sample[(int) (n % sample.length)]);
            }
            producer.flush();
            pass.finish(pass.records, 0, List.of());
        }
    }

    private static void send(KafkaProducer<byte[], byte[]> producer, String topic, byte[][] line) {
        var record = new ProducerRecord<>(topic, line[0], line[1]);
        if (line.length > 2) {
            record.headers().add("source", line[2]);
        }
        producer.send(record);
    }
}
