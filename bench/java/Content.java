import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.SplittableRandom;
import java.util.UUID;

/** Seeded keys and values. Run with VALUE_BYTES or json, it prints a sample for producers to send. */
public final class Content {
    private static final int SAMPLE_LINES = 20_000;
    private static final String[] EVENTS = {"page_view", "click", "add_to_cart", "purchase", "search", "login"};
    private static final String[] COUNTRIES = {"US", "DE", "GB", "FR", "IN", "BR", "JP", "CA", "NG", "AU"};
    private static final String[] DEVICES = {"ios", "android", "desktop", "tablet"};
    private static final String[] SECTIONS = {"books", "garden", "kitchen", "music", "outdoors", "toys", "tools"};

    private final SplittableRandom random = new SplittableRandom(1);
    private final byte[] noise = new byte[4 << 20];
    private long events;

    Content() {
        random.nextBytes(noise);
    }

    public static void main(String[] args) {
        Content content = new Content();
        StringBuilder sample = new StringBuilder();
        for (int n = 0; n < SAMPLE_LINES; n++) {
            sample.append(content.hex(8)).append('\t');
            sample.append(args[0].equals("json")
                    ? content.event() + '\t' + content.device()
                    : content.hex(Integer.parseInt(args[0])));
            sample.append('\n');
        }
        System.out.print(sample);
    }

    static byte[] ascii(String text) {
        return text.getBytes(StandardCharsets.US_ASCII);
    }

    byte[] noise(int length) {
        int start = random.nextInt(noise.length - length);
        return Arrays.copyOfRange(noise, start, start + length);
    }

    String device() {
        return pick(DEVICES);
    }

    String event() {
        return "{\"id\":\"" + new UUID(random.nextLong(), random.nextLong())
                + "\",\"time\":" + (1_700_000_000_000L + events++ * 3 + random.nextInt(50))
                + ",\"type\":\"" + pick(EVENTS)
                + "\",\"user_id\":" + random.nextInt(1_000_000)
                + ",\"country\":\"" + pick(COUNTRIES)
                + "\",\"device\":\"" + device()
                + "\",\"url\":\"/shop/" + pick(SECTIONS) + "/item/" + random.nextInt(50_000)
                + "\",\"price\":" + random.nextInt(500) + "." + random.nextInt(10, 100)
                + ",\"quantity\":" + random.nextInt(1, 6)
                + ",\"returning\":" + random.nextBoolean() + "}";
    }

    private String hex(int length) {
        return HexFormat.of().formatHex(noise(length / 2));
    }

    private String pick(String[] choices) {
        return choices[random.nextInt(choices.length)];
    }
}
