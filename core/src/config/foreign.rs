//! Keys that are not in our table: other clients' keys, and slips of the pen.

use super::consumer::DeliverySettings;
use super::table::Settings;
use super::{FetchSettings, GroupSettings, ProduceSettings};

/// What becomes of such a key, and why.
#[derive(Clone, Copy)]
pub(super) enum Treatment {
    Accepted(&'static str),
    /// Accepted with a warning.
    Ignored(&'static str),
    Refused(&'static str),
}

/// Names are separated by spaces. One that ends in `*` is a prefix. The first match counts.
pub(super) const FOREIGN: &[(&str, Treatment)] = &[
    (
        "ssl.truststore.type ssl.keystore.type",
        Treatment::Accepted("a store is known by its content, which must be PEM"),
    ),
    (
        "key.deserializer value.deserializer",
        Treatment::Ignored("keys and values are delivered as bytes; typed::Typed decodes them"),
    ),
    (
        "enable.auto.offset.store auto.commit.enable",
        Treatment::Ignored(
            "what has been acknowledged is committed, as enable.auto.commit directs",
        ),
    ),
    (
        "enable.partition.eof",
        Treatment::Ignored("poll_event always tells when a partition has caught up"),
    ),
    (
        "queued.min.messages queued.max.messages.kbytes fetch.queue.backoff.ms",
        Treatment::Ignored("fetch.buffer.bytes bounds what is fetched ahead"),
    ),
    (
        "receive.buffer.bytes send.buffer.bytes socket.receive.buffer.bytes \
         socket.send.buffer.bytes",
        Treatment::Ignored("the operating system sizes socket buffers"),
    ),
    (
        "client.dns.lookup broker.address.family broker.address.ttl",
        Treatment::Ignored("each attempt resolves the name afresh and tries every address"),
    ),
    (
        "ssl.protocol ssl.cipher.suites ssl.curves.list ssl.sigalgs.list",
        Treatment::Ignored(
            "only current algorithms are offered, for the versions in ssl.enabled.protocols",
        ),
    ),
    (
        "ssl.truststore.password ssl.keystore.password",
        Treatment::Ignored("a PEM store has none, and ssl.key.password opens an encrypted key"),
    ),
    (
        "sasl.oauthbearer.* sasl.login.* enable.sasl.oauthbearer.unsecure.jwt",
        Treatment::Ignored("tokens come from the token callback"),
    ),
    (
        "sasl.kerberos.keytab sasl.kerberos.principal",
        Treatment::Refused(NO_KERBEROS),
    ),
    (
        "sasl.kerberos.*",
        Treatment::Ignored("Kerberos is not in use"),
    ),
    (
        "interceptor.classes metric.reporters sasl.client.callback.handler.class \
         plugin.library.paths",
        Treatment::Ignored("Java classes and C plugins are not loaded"),
    ),
    (
        "ssl.crl.location ssl.engine.factory.class ssl.engine.location ssl.engine.id",
        Treatment::Refused(
            "cannot be honoured; remove it, or give the builder your own rustls_config",
        ),
    ),
    (
        "config.providers",
        Treatment::Refused(
            "is not supported; put the values in place of the placeholders, or set them in code",
        ),
    ),
];

pub(super) const NO_KERBEROS: &str = "Kerberos is not supported; use a listener with \
    SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, PLAIN or client certificates";

/// These mean something to a producer alone, so any other client accepts them.
pub(super) const FOREIGN_TO_PRODUCERS: &[(&str, Treatment)] = &[
    (
        "transactional.id",
        Treatment::Refused("transactions are not supported yet; remove it to produce without them"),
    ),
    (
        "partitioner.class",
        Treatment::Refused(
            "Java classes are not loaded, and keys would change partition; give the builder a \
             Partitioner instead",
        ),
    ),
    (
        "key.serializer value.serializer",
        Treatment::Ignored("keys and values are sent as bytes; typed::Typed encodes them"),
    ),
    (
        "compression.level compression.gzip.level compression.lz4.level compression.zstd.level",
        Treatment::Ignored("each codec runs at its usual level"),
    ),
    (
        "batch.num.messages queue.buffering.*",
        Treatment::Ignored("batch.size and buffer.memory set the limits, in bytes"),
    ),
    (
        "partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms \
         sticky.partitioning.linger.ms",
        Treatment::Ignored("records without a key fill a batch at a time, and avoid slow brokers"),
    ),
    (
        "delivery.report.only.error enable.gapless.guarantee",
        Treatment::Ignored("each send has its own result, and flush reports those left unwatched"),
    ),
    (
        "transaction.timeout.ms transaction.two.phase.commit.enable",
        Treatment::Accepted("they mean nothing without a transactional.id"),
    ),
];

/// Every spelling of the keys that only some kinds of client read.
fn other_clients_keys() -> impl Iterator<Item = &'static str> {
    fn of<S: Settings>() -> impl Iterator<Item = &'static str> {
        S::KEYS.iter().flat_map(|key| key.spec.names).copied()
    }
    (of::<GroupSettings>().chain(of::<FetchSettings>()))
        .chain(of::<DeliverySettings>())
        .chain(of::<ProduceSettings>())
}

/// Kafka's own serializers only cast bytes, so leaving them out surprises nobody.
const STANDARD_CLASSES: &str = "org.apache.kafka.common.serialization.";

/// `known` has the keys that this kind of client reads.
pub(super) fn treatment(key: &str, value: &str, known: &[&str]) -> Option<Treatment> {
    let matches = |name: &str| match name.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => key == name,
    };
    let find = |rows: &'static [(&str, Treatment)]| {
        let row = rows.iter().find(|(names, _)| names.split(' ').any(matches));
        row.map(|(_, treatment)| treatment)
    };
    let for_producers = find(FOREIGN_TO_PRODUCERS);
    let is_producer = known.contains(&"acks");
    if other_clients_keys().any(|name| name == key) || for_producers.is_some() && !is_producer {
        return Some(Treatment::Accepted(
            "one file can serve every kind of client",
        ));
    }
    let treatment = for_producers.or_else(|| find(FOREIGN))?;
    let asks_nothing = value.is_empty() || value.starts_with(STANDARD_CLASSES);
    Some(match treatment {
        _ if asks_nothing => Treatment::Accepted("it asks for nothing"),
        treatment => *treatment,
    })
}

/// The key that was probably meant: one that differs in case, in its separators, in the order of
/// its words, by a missing `.ms` or by a letter or two.
pub(super) fn near_miss(key: &str, known: &[&'static str]) -> Option<&'static str> {
    fn words(key: &str) -> Vec<&str> {
        let mut words: Vec<_> = key.split('.').filter(|word| *word != "ms").collect();
        words.sort_unstable();
        words
    }

    // That is no slip, and would be slow to compare or unfit to print.
    if key.len() > 100 || key.contains(char::is_control) {
        return None;
    }
    let key = key.to_ascii_lowercase().replace(['_', '-', ' '], ".");
    let producers = (FOREIGN_TO_PRODUCERS.iter()).flat_map(|(names, _)| names.split(' '));
    let producers = producers.filter(|name| !name.ends_with('*'));
    let names = known
        .iter()
        .copied()
        .chain(other_clients_keys())
        .chain(producers);
    names
        .map(|name| (strsim::osa_distance(&key, name), name))
        .filter(|&(slips, name)| {
            let allowed = if name.len() < 10 { 1 } else { 2 };
            slips <= allowed || words(&key) == words(name)
        })
        .min()
        .map(|(_, name)| name)
}
