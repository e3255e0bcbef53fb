import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.kafka.clients.admin.Admin;

/**
 * Lends the Java client to tests. Each line of input is a command {@code {id, op, session,
 * bootstrap, args}}. Commands run concurrently, and each is answered by a line {@code {id, ok}} or
 * {@code {id, error}}.
 */
public final class Helper {
    private static final ObjectMapper JSON =
            new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);

    // Keyed by session, not by address: a later cluster may be given the same port.
    private static final Map<Long, Admin> ADMINS = new ConcurrentHashMap<>();

    /** One command as a test sends it. */
    public record Command(long id, String op, long session, String bootstrap, JsonNode args) {
        <T> T as(Class<T> type) throws IOException {
            return JSON.treeToValue(args, type);
        }

        String text(String name) {
            return args.required(name).asText();
        }

        int number(String name) {
            return args.required(name).asInt();
        }

        Admin admin() {
            return ADMINS.computeIfAbsent(session, unused -> Admin.create(clientConfig()));
        }

        Map<String, Object> clientConfig() {
            return new HashMap<>(Map.of(
                    "bootstrap.servers", bootstrap,
                    "enable.metrics.push", false,
                    "request.timeout.ms", 10_000,
                    "retry.backoff.ms", 20,
                    "retry.backoff.max.ms", 200,
                    "reconnect.backoff.max.ms", 200));
        }
    }

    private Helper() {}

    public static void main(String[] args) throws IOException {
        ExecutorService pool = Executors.newCachedThreadPool();
        try (var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                Command command = JSON.readValue(line, Command.class);
                pool.execute(() -> answer(command));
            }
        } catch (IOException e) {
            e.printStackTrace();
        }
        // The test process is gone, and nobody waits for what is still running.
        Runtime.getRuntime().halt(0);
    }

    private static void answer(Command command) {
        ObjectNode reply = JSON.createObjectNode().put("id", command.id());
        try {
            reply.set("ok", JSON.valueToTree(run(command)));
        } catch (Throwable e) {
            StringWriter trace = new StringWriter();
            e.printStackTrace(new PrintWriter(trace));
            reply.put("error", trace.toString());
        }
        byte[] line = (reply + "\n").getBytes(StandardCharsets.UTF_8);
        synchronized (System.out) {
            System.out.writeBytes(line);
            System.out.flush();
        }
    }

    private static Object run(Command c) throws Exception {
        switch (c.op()) {
            case "await_brokers" -> new Topics(c.admin()).awaitBrokers(c.number("count"));
            case "create_topic" -> new Topics(c.admin()).create(c.as(Topics.Spec.class));
            case "delete_topic" -> new Topics(c.admin()).delete(c.text("topic"));
            case "grow_topic" -> new Topics(c.admin()).grow(c.text("topic"), c.number("partitions"));
            case "delete_records" -> new Topics(c.admin()).deleteRecords(c.as(Topics.Cut.class));
            case "move_leader" -> new Topics(c.admin()).moveLeader(c.as(Topics.Move.class));
            case "describe_topic" -> {
                return new Topics(c.admin()).describe(c.text("topic"));
            }
            case "end_offsets" -> {
                return new Topics(c.admin()).endOffsets(c.text("topic"));
            }
            case "committed" -> {
                return Groups.committed(c.admin(), c.text("group"));
            }
            case "describe_group" -> {
                return Groups.describe(c.admin(), c.text("group"));
            }
            case "set_committed" -> Groups.setCommitted(c.admin(), c.as(Groups.Offsets.class));
            case "configure_group" -> Groups.configure(c.admin(), c.as(Groups.Setting.class));
            case "set_quota" -> Quotas.set(c.admin(), c.as(Quotas.Quota.class));
            case "open_producer" -> Producers.open(c.clientConfig(), c.as(Producers.Open.class));
            case "send" -> {
                return Producers.send(c.as(Producers.Send.class));
            }
            case "send_numbered" -> Producers.sendNumbered(c.as(Producers.Numbered.class));
            case "begin" -> Producers.begin(c.text("producer"));
            case "send_offsets" -> Producers.sendOffsets(c.as(Producers.SendOffsets.class));
            case "commit" -> Producers.commit(c.admin(), c.text("producer"));
            case "abort" -> Producers.abort(c.admin(), c.text("producer"));
            case "close_producer" -> Producers.close(c.text("producer"));
            case "read" -> {
                return Reader.read(c.clientConfig(), c.as(Reader.Page.class));
            }
            case "close_session" -> {
                Admin admin = ADMINS.remove(c.session());
                if (admin != null) {
                    admin.close(Duration.ZERO);
                }
            }
            default -> throw new IllegalArgumentException("unknown command " + c.op());
        }
        return null;
    }
}
