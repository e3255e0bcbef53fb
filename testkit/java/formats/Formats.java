import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.Encoder;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** Prints what Java's serializers make of some values, each as {@code sample NAME BASE64}. */
public final class Formats {
    private static final String ORDER = """
            {"type": "record", "name": "Order", "namespace": "shop", "fields": [
                {"name": "id", "type": "long"},
                {"name": "note", "type": ["null", "string"]},
                {"name": "paid", "type": "boolean"},
                {"name": "price", "type": "double"},
                {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["Open", "Sent"]}},
                {"name": "counts", "type": {"type": "map", "values": "int"}},
                {"name": "parts", "type": {"type": "array", "items": "Order"}}
            ]}""";

    private Formats() {}

    public static void main(String[] args) throws IOException {
        print("text", Serdes.String(), "gr\u00fc\u00df \ud83e\udd80\u0000");
        print("empty", Serdes.String(), "");
        print("bytes", Serdes.ByteArray(), new byte[] {0, -1});
        print("i16", Serdes.Short(), (short) -2);
        print("i32", Serdes.Integer(), -123_456_789);
        print("i64", Serdes.Long(), Long.MIN_VALUE + 1);
        print("f32", Serdes.Float(), -1.5e-7f);
        print("f64", Serdes.Double(), Math.PI);
        print("nan", Serdes.Double(), Double.NaN);
        print("uuid", Serdes.UUID(), new UUID(0x0123456789abcdefL, 0xfedcba9876543210L));

        Schema schema = new Schema.Parser().parse(ORDER);
        GenericRecord order = order(schema, -1L << 40, "gr\u00fc\u00df", List.of(order(schema, 2, null, List.of())));
        var plain = new ByteArrayOutputStream();
        var blocked = new ByteArrayOutputStream();
        write(order, EncoderFactory.get().binaryEncoder(plain, null));
        write(order, EncoderFactory.get().blockingBinaryEncoder(blocked, null));
        print("schema", Serdes.String(), ORDER);
        print("avro", Serdes.ByteArray(), plain.toByteArray());
        print("avro-blocked", Serdes.ByteArray(), blocked.toByteArray());
    }

    private static GenericRecord order(Schema schema, long id, String note, List<GenericRecord> parts) {
        GenericRecord order = new GenericData.Record(schema);
        order.put("id", id);
        order.put("note", note);
        order.put("paid", true);
        order.put("price", 9.99);
        order.put("state", new GenericData.EnumSymbol(schema.getField("state").schema(), "Sent"));
        order.put("counts", Map.of("a", 300));
        order.put("parts", parts);
        return order;
    }

    private static void write(GenericRecord record, Encoder encoder) throws IOException {
        new GenericDatumWriter<GenericRecord>(record.getSchema()).write(record, encoder);
        encoder.flush();
    }

    private static <T> void print(String name, Serde<T> serde, T value) {
        byte[] bytes = serde.serializer().serialize("topic", value);
        System.out.println("sample " + name + " " + Base64.getEncoder().encodeToString(bytes));
    }
}
