//! `.properties` files, as people save them.

use klamm_core::ConsumerConfig;

use crate::login::plain_message;
use crate::{SECRET, base, meaning, refusal};

const FILE: &str = "\
bootstrap.servers = 127.0.0.1:9092 , 127.0.0.1:9093
# Copied from C:\\users\\shared\\
! Another comment
group.id: grüße-𝄞
client.id  caf\\u00e9
partition.assignment.strategy=sticky,\\
    range
";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let expected = meaning(ConsumerConfig::builder().pairs([
        ("bootstrap.servers", "127.0.0.1:9092,127.0.0.1:9093"),
        ("group.id", "grüße-𝄞"),
        ("client.id", "café"),
        ("partition.assignment.strategy", "sticky,range"),
    ]));
    let marked = format!("\u{feff}{FILE}");

    for bytes in [
        FILE.into(),
        FILE.trim_end().into(),
        format!("{}\\", FILE.trim_end()).into(),
        FILE.replace('\n', "\r\n").into(),
        FILE.replace('\n', "\r").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into_bytes(),
        [b"# Latin-1: caf\xe9\n", FILE.as_bytes()].concat(),
    ] {
        assert_eq!(meaning(base().properties(bytes).unwrap()), expected);
    }
}

#[test]
fn a_value_that_is_not_utf8_is_refused_by_its_line() {
    let error = base()
        .properties(b"acks=all\ngroup.id=caf\xe9\n")
        .unwrap_err();

    assert!(
        error
            .to_string()
            .contains("line 2 of the properties is not UTF-8")
    );
}

#[test]
fn an_error_gives_the_key_as_written_and_its_line() {
    let config = base().properties("\nfetch.wait.max.ms=soon").unwrap();

    assert_eq!(
        refusal(config),
        "fetch.wait.max.ms: \"soon\" is not a whole number from 0 to 2147483647 \
         (line 2 of the properties)"
    );
}

#[test]
fn a_missing_file_is_named() {
    let error = ConsumerConfig::from_file("no-such.properties").unwrap_err();

    assert!(
        error
            .to_string()
            .contains("cannot read \"no-such.properties\"")
    );
}

#[test]
fn a_password_is_read_as_its_own_client_would() {
    let sent = |lines: &str| plain_message(base().properties(lines).unwrap());

    assert_eq!(
        sent("sasl.username=$Connection\nsasl.password=a\\users=#b\\\nacks=1"),
        "\0$Connection\0a\\users=#b\\"
    );
    assert_eq!(
        sent(r#"sasl.jaas.config=M Required /* old */ username=me password="a\\"b;\\\\ //";"#),
        "\0me\0a\"b;\\ //"
    );
}

#[test]
fn stray_lines_of_a_secret_stay_out_of_the_warnings() {
    let file = format!("{SECRET}\n{SECRET}x==\npassword=\"{SECRET}\";");

    let config = base().properties(file).unwrap().build().unwrap();

    assert_eq!(config.warnings().len(), 3);
    assert!(!config.warnings().concat().contains(SECRET));
}
