import java.nio.ByteBuffer;

/** The count and the checksum of {@code bench/harness}, for values that are not empty. */
final class Tally {
    long records;
    long checksum;

    void add(long offset, ByteBuffer key, ByteBuffer value) {
        records++;
        checksum += offset
                + (key == null ? 0 : key.remaining())
                + value.remaining()
                + (value.get(value.position()) & 0xff)
                + (value.get(value.limit() - 1) & 0xff);
    }
}
