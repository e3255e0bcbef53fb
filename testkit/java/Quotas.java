import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.quota.ClientQuotaFilter;

/** Sets a client's quota. */
final class Quotas {
    record Quota(String clientId, String key, Double value) {}

    private Quotas() {}

    static void set(Admin admin, Quota quota) throws Exception {
        var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, quota.clientId()));
        var change = new ClientQuotaAlteration.Op(quota.key(), quota.value());
        admin.alterClientQuotas(List.of(new ClientQuotaAlteration(client, List.of(change)))).all().get();
        Wait.until("the quota applies", () -> {
            var quotas = admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get();
            return Objects.equals(quota.value(), quotas.getOrDefault(client, Map.of()).get(quota.key()));
        });
    }
}
