import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Predicate;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.Cluster;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.MetadataRequest;
import org.apache.kafka.common.requests.MetadataResponse;
import org.apache.kafka.common.requests.RequestHeader;

/** Commands on topics. Each returns once every running broker has seen the change. */
record Topics(Admin admin) {
    record Spec(
            String name,
            int partitions,
            short replicas,
            List<List<Integer>> assignment,
            Map<String, String> settings) {}

    record Cut(String topic, int partition, long before) {}

    record Move(String topic, int partition, int broker) {}

    record Partition(Integer leader, List<Integer> replicas, List<Integer> inSync) {}

    void awaitBrokers(int count) throws Exception {
        awaitEverywhere(count + " brokers are up", List.of(), view -> view.nodes().size() == count);
    }

    void create(Spec spec) throws Exception {
        Map<Integer, List<Integer>> assignment = new HashMap<>();
        spec.assignment().forEach(replicas -> assignment.put(assignment.size(), replicas));
        NewTopic topic = assignment.isEmpty()
                ? new NewTopic(spec.name(), spec.partitions(), spec.replicas())
                : new NewTopic(spec.name(), assignment);
        topic.configs(spec.settings());
        // Kafka 3.3 reports that it has started a moment before it may be given replicas.
        Wait.until("a broker is unfenced", () -> !admin.describeCluster().nodes().get().isEmpty());
        admin.createTopics(List.of(topic)).all().get();
        awaitUsable(spec.name(), assignment.isEmpty() ? spec.partitions() : assignment.size());
    }

    void grow(String topic, int partitions) throws Exception {
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(partitions))).all().get();
        awaitUsable(topic, partitions);
    }

    void delete(String topic) throws Exception {
        admin.deleteTopics(List.of(topic)).all().get();
        awaitEverywhere(topic + " is gone", List.of(topic), view -> !view.topics().contains(topic));
    }

    void deleteRecords(Cut cut) throws Exception {
        var partition = new TopicPartition(cut.topic(), cut.partition());
        admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(cut.before()))).all().get();
    }

    List<Partition> describe(String topic) throws Exception {
        var description = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
        return description.partitions().stream()
                .map(p -> new Partition(
                        p.leader() == null || p.leader().id() < 0 ? null : p.leader().id(),
                        p.replicas().stream().map(Node::id).toList(),
                        p.isr().stream().map(Node::id).toList()))
                .toList();
    }

    List<Long> endOffsets(String topic) throws Exception {
        List<TopicPartition> partitions = new ArrayList<>();
        describe(topic).forEach(p -> partitions.add(new TopicPartition(topic, partitions.size())));
        Map<TopicPartition, OffsetSpec> query = new HashMap<>();
        partitions.forEach(partition -> query.put(partition, OffsetSpec.latest()));
        var ends = admin.listOffsets(query).all().get();
        return partitions.stream().map(partition -> ends.get(partition).offset()).toList();
    }

    /** Makes the broker the preferred replica, in the old leader's stead if it has no copy yet. */
    void moveLeader(Move move) throws Exception {
        var partition = new TopicPartition(move.topic(), move.partition());
        Integer target = move.broker();
        List<Integer> replicas = new ArrayList<>(describe(move.topic()).get(move.partition()).replicas());
        if (!replicas.remove(target)) {
            replicas.remove(0);
        }
        replicas.add(0, target);
        var reassignment = Optional.of(new NewPartitionReassignment(replicas));
        admin.alterPartitionReassignments(Map.of(partition, reassignment)).all().get();

        String what = "broker " + target + " leads " + partition;
        Wait.until(what, () -> {
            Partition now = describe(move.topic()).get(move.partition());
            if (!now.replicas().equals(replicas) || !now.inSync().contains(target)) {
                return false;
            }
            // The result is not read: the check below decides, also when no election was needed.
            admin.electLeaders(ElectionType.PREFERRED, Set.of(partition)).partitions().get();
            return target.equals(describe(move.topic()).get(move.partition()).leader());
        });
        awaitEverywhere(what, List.of(move.topic()), view -> {
            Node leader = view.leaderFor(partition);
            return leader != null && leader.id() == target;
        });
    }

    private void awaitUsable(String topic, int partitions) throws Exception {
        awaitEverywhere(
                "each partition of " + topic + " has a leader",
                List.of(topic),
                view -> view.availablePartitionsForTopic(topic).size() == partitions);
        Wait.until("the leaders of " + topic + " answer", () -> endOffsets(topic).size() == partitions);
    }

    private void awaitEverywhere(String what, List<String> topics, Predicate<Cluster> check)
            throws Exception {
        Wait.until(what, () -> {
            var brokers = admin.describeCluster().nodes().get();
            for (Node broker : brokers) {
                try {
                    if (!check.test(viewOf(broker, topics))) {
                        return false;
                    }
                } catch (IOException _) {
                    // It is stopped or frozen, and leaves the list when its session expires.
                    return false;
                }
            }
            return !brokers.isEmpty();
        });
    }

    /** Asks one broker for its metadata, which the admin client cannot: it picks the broker itself. */
    private static Cluster viewOf(Node broker, List<String> topics) throws IOException {
        short version = 9;
        var header = new RequestHeader(ApiKeys.METADATA, version, "testkit", 0);
        ByteBuffer request =
                new MetadataRequest.Builder(topics, false).build(version).serializeWithHeader(header);
        try (Socket socket = new Socket(broker.host(), broker.port())) {
            socket.setSoTimeout(2000);
            socket.setTcpNoDelay(true);
            var out = new DataOutputStream(socket.getOutputStream());
            out.writeInt(request.remaining());
            out.write(request.array(), request.arrayOffset() + request.position(), request.remaining());
            var in = new DataInputStream(socket.getInputStream());
            byte[] response = new byte[in.readInt()];
            in.readFully(response);
            return ((MetadataResponse) AbstractResponse.parseResponse(ByteBuffer.wrap(response), header))
                    .buildCluster();
        }
    }
}
