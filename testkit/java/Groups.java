import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.admin.MemberDescription;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.GroupState;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.GroupIdNotFoundException;

/** Commands on consumer groups. */
final class Groups {
    record Commit(String topic, int partition, long offset, String metadata, Integer leaderEpoch) {}

    record Offsets(String group, List<Commit> commits) {}

    record Setting(String group, String key, String value) {}

    record Owned(String topic, int partition) {}

    record Member(String memberId, String clientId, String instanceId, List<Owned> assignment) {}

    record Group(String state, String protocol, String assignor, int coordinator, List<Member> members) {}

    private Groups() {}

    static List<Commit> committed(Admin admin, String group) throws Exception {
        return admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().entrySet().stream()
                .filter(entry -> entry.getValue() != null)
                .map(entry -> new Commit(
                        entry.getKey().topic(),
                        entry.getKey().partition(),
                        entry.getValue().offset(),
                        entry.getValue().metadata(),
                        entry.getValue().leaderEpoch().orElse(null)))
                .toList();
    }

    static void setCommitted(Admin admin, Offsets offsets) throws Exception {
        admin.alterConsumerGroupOffsets(offsets.group(), byPartition(offsets.commits())).all().get();
    }

    static void configure(Admin admin, Setting setting) throws Exception {
        var group = new ConfigResource(ConfigResource.Type.GROUP, setting.group());
        var change = new AlterConfigOp(new ConfigEntry(setting.key(), setting.value()), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(group, List.of(change))).all().get();
        Wait.until(setting.key() + " is set", () -> {
            var config = admin.describeConfigs(List.of(group)).all().get().get(group);
            return setting.value().equals(config.get(setting.key()).value());
        });
    }

    static Map<TopicPartition, OffsetAndMetadata> byPartition(List<Commit> commits) {
        return commits.stream().collect(Collectors.toMap(
                c -> new TopicPartition(c.topic(), c.partition()),
                c -> new OffsetAndMetadata(c.offset(), Optional.ofNullable(c.leaderEpoch()), c.metadata())));
    }

    /** Gives null for an unknown group, which Kafka 4 reports as an error and Kafka 3 as dead. */
    static Group describe(Admin admin, String id) throws Exception {
        ConsumerGroupDescription group;
        try {
            group = admin.describeConsumerGroups(List.of(id)).all().get().get(id);
        } catch (ExecutionException e) {
            if (e.getCause() instanceof GroupIdNotFoundException) {
                return null;
            }
            throw e;
        }
        if (group.groupState() == GroupState.DEAD) {
            return null;
        }
        return new Group(
                group.groupState().toString(),
                group.type().toString(),
                group.partitionAssignor(),
                group.coordinator().id(),
                group.members().stream().map(Groups::member).toList());
    }

    private static Member member(MemberDescription member) {
        return new Member(
                member.consumerId(),
                member.clientId(),
                member.groupInstanceId().orElse(null),
                member.assignment().topicPartitions().stream()
                        .map(p -> new Owned(p.topic(), p.partition()))
                        .toList());
    }
}
