//! The reference page, made from the table of keys.

use super::consumer::{DeliverySettings, FetchSettings, GroupSettings};
use super::foreign::{FOREIGN, FOREIGN_TO_PRODUCERS, Treatment};
use super::sasl::SaslSettings;
use super::security::ProtocolSetting;
use super::table::Settings;
use super::tls::TlsSettings;
use super::{ClientConfig, ProduceSettings};

/// Every key, with its default and its purpose, as a Markdown page.
pub fn reference() -> String {
    let sections = [
        ("Connecting", rows::<ClientConfig>()),
        ("Groups and commits", rows::<GroupSettings>()),
        ("Fetching", rows::<FetchSettings>()),
        ("Delivery", rows::<DeliverySettings>()),
        ("Producing", rows::<ProduceSettings>()),
        ("Security", rows::<ProtocolSetting>()),
        ("TLS", rows::<TlsSettings>()),
        ("SASL", rows::<SaslSettings>()),
    ];
    let mut page = include_str!("reference.md").to_owned();
    for (title, rows) in sections {
        page += &format!("\n## {title}\n\n| Key | Setter | Default | Purpose |\n");
        page += &format!("|---|---|---|---|\n{rows}");
    }
    page += "\n## Other clients' keys\n\n| Keys | Outcome |\n|---|---|\n";
    for (names, treatment) in FOREIGN.iter().chain(FOREIGN_TO_PRODUCERS) {
        let outcome = match treatment {
            Treatment::Accepted(reason) => format!("Accepted: {reason}"),
            Treatment::Ignored(reason) => format!("Ignored with a warning: {reason}"),
            Treatment::Refused(advice) => format!("Refused: {advice}"),
        };
        page += &format!("| `{}` | {outcome} |\n", names.replace(' ', "`, `"));
    }
    page
}

fn rows<S: Settings>() -> String {
    let rows = S::KEYS.iter().map(|key| &key.spec).map(|spec| {
        let default = match spec.default {
            "" => "unset".to_owned(),
            default => format!("`{default}`"),
        };
        let (names, setter, doc) = (spec.names.join("`, `"), spec.setter, spec.doc.trim());
        format!("| `{names}` | `{setter}` | {default} | {doc} |\n")
    });
    rows.collect()
}
