//! How a record is printed.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use klamm_std::{Record, TimestampType};
use serde::Serialize;

#[derive(Clone, Debug)]
pub(super) enum Format {
    Template(Vec<Piece>),
    Json,
}

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Text(String),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    KeySize,
    Value,
    ValueSize,
    Headers,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(template: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = template;
        while let Some(at) = rest.find(['%', '\\']) {
            let code: String = rest[at..].chars().take(2).collect();
            pieces.extend((at > 0).then(|| Piece::Text(rest[..at].into())));
            pieces.push(Piece::parse(&code)?);
            rest = &rest[at + code.len()..];
        }
        pieces.extend((!rest.is_empty()).then(|| Piece::Text(rest.into())));
        Ok(Self::Template(pieces))
    }
}

impl Format {
    pub(super) fn write(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Template(pieces) => pieces.iter().for_each(|piece| piece.write(record, out)),
            Self::Json => {
                serde_json::to_writer(&mut *out, &Json::new(record)).expect("a Vec takes any JSON");
                out.push(b'\n');
            }
        }
    }
}

impl Piece {
    fn parse(code: &str) -> Result<Self, String> {
        Ok(match code {
            "%t" => Self::Topic,
            "%p" => Self::Partition,
            "%o" => Self::Offset,
            "%T" => Self::Timestamp,
            "%k" => Self::Key,
            "%K" => Self::KeySize,
            "%s" => Self::Value,
            "%S" => Self::ValueSize,
            "%h" => Self::Headers,
            "%%" => Self::Text("%".into()),
            "\\n" => Self::Text("\n".into()),
            "\\r" => Self::Text("\r".into()),
            "\\t" => Self::Text("\t".into()),
            "\\\\" => Self::Text("\\".into()),
            _ => {
                return Err(format!(
                    r"{code} is not one of %t %p %o %T %k %K %s %S %h %% \n \r \t \\"
                ));
            }
        })
    }

    fn write(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        match self {
            Self::Text(text) => out.extend(text.as_bytes()),
            Self::Topic => out.extend(record.topic().as_bytes()),
            Self::Partition => write_number(record.partition().into(), out),
            Self::Offset => write_number(record.offset().get(), out),
            Self::Timestamp => write_number(record.timestamp(), out),
            Self::Key => out.extend(record.key().unwrap_or_default()),
            Self::KeySize => write_number(size(record.key()), out),
            Self::Value => out.extend(record.value().unwrap_or_default()),
            Self::ValueSize => write_number(size(record.value()), out),
            Self::Headers => write_headers(record, out),
        }
    }
}

fn write_number(number: i64, out: &mut Vec<u8>) {
    out.extend(number.format_into(&mut NumBuffer::new()).as_bytes());
}

fn write_headers(record: &Record<'_>, out: &mut Vec<u8>) {
    for (index, header) in record.headers().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.extend_from_slice(header.key_bytes());
        out.push(b'=');
        out.extend_from_slice(header.value().unwrap_or(b"NULL"));
    }
}

#[derive(Serialize)]
struct Json<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    timestamp_type: &'static str,
    key: Option<Payload<'a>>,
    value: Option<Payload<'a>>,
    headers: Vec<JsonHeader<'a>>,
}

#[derive(Serialize)]
struct JsonHeader<'a> {
    key: Cow<'a, str>,
    value: Option<Payload<'a>>,
}

/// Text stays text. Other bytes are marked, so that nothing is lost or mistaken.
#[derive(Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> Json<'a> {
    fn new(record: &Record<'a>) -> Self {
        let headers = record.headers().map(|header| JsonHeader {
            key: header.key(),
            value: header.value().map(Payload::new),
        });
        Self {
            topic: record.topic(),
            partition: record.partition(),
            offset: record.offset().get(),
            timestamp: record.timestamp(),
            timestamp_type: match record.timestamp_type() {
                TimestampType::Create => "create",
                TimestampType::LogAppend => "log_append",
            },
            key: record.key().map(Payload::new),
            value: record.value().map(Payload::new),
            headers: headers.collect(),
        }
    }
}

impl<'a> Payload<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(_) => Self::Binary {
                base64: BASE64_STANDARD.encode(bytes),
            },
        }
    }
}
