import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** One job for one client, with the command line and the output of {@code bench/harness}. */
final class Pass {
    interface Work {
        void run(Pass pass) throws Exception;
    }

    final String job;
    final Map<String, Object> config;
    final List<String> topics;
    final long records;
    private final long cpuAtStart = cpuNanos();
    private final long start = System.nanoTime();

    private Pass(String job, Map<String, Object> config, String[] topicsAndRecords) {
        this.job = job;
        this.config = new HashMap<>(config);
        topics = List.of(topicsAndRecords[0].split(","));
        records = Long.parseLong(topicsAndRecords[1]);
    }

    static void forEach(String[] args, Map<String, Object> tuning, Work work) throws Exception {
        Map<String, Object> config = new HashMap<>(tuning);
        config.put("bootstrap.servers", args[1]);
        List<String> rest = Arrays.asList(args).subList(2, args.length);
        for (String arg : rest) {
            String[] setting = arg.split("=", 2);
            if (setting[0].equals("ssl.ca.location")) {
                config.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", setting[1]));
            } else if (setting.length == 2) {
                config.put(setting[0], setting[1]);
            }
        }
        for (String arg : rest) {
            if (!arg.contains("=")) {
                work.run(new Pass(args[0], config, arg.split(":")));
            }
        }
    }

    void finish(long count, long checksum, List<Long> delays) throws IOException {
        System.out.printf(
                Locale.ROOT,
                "{\"records\":%d,\"checksum\":%d,\"seconds\":%.6f,\"cpu_seconds\":%.6f,"
                        + "\"peak_rss_kib\":%s,\"delays\":%s}%n",
                count,
                checksum,
                (System.nanoTime() - start) / 1e9,
                (cpuNanos() - cpuAtStart) / 1e9,
                peakRssKib(),
                delays);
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
