//! The formats that the Java client ships, byte for byte.

use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::{Deserializer, FormatError, Serialized, Serializer};

/// Bytes as they are. Nothing is copied.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl<T: AsRef<[u8]> + ?Sized> Serializer<T> for Raw {
    fn serialize<'a>(&self, value: &'a T) -> Result<Serialized<'a>, FormatError> {
        Ok(Some(value.as_ref().into()))
    }
}

impl Deserializer for Raw {
    type Output<'a> = &'a [u8];

    fn deserialize<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], FormatError> {
        Ok(bytes)
    }
}

/// UTF-8, as Java's `StringSerializer` writes it. Nothing is copied. Bytes that are not UTF-8 are
/// refused, where Java would replace them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl<T: AsRef<str> + ?Sized> Serializer<T> for Text {
    fn serialize<'a>(&self, value: &'a T) -> Result<Serialized<'a>, FormatError> {
        Raw.serialize(value.as_ref())
    }
}

impl Deserializer for Text {
    type Output<'a> = &'a str;

    fn deserialize<'a>(&self, bytes: &'a [u8]) -> Result<&'a str, FormatError> {
        Ok(str::from_utf8(bytes)?)
    }
}

macro_rules! numbers {
    ($($format:ident($number:ty) as $java:literal),+) => {$(
        #[doc = concat!("A big-endian `", stringify!($number), "`, as Java's `", $java, "` writes it.")]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $format;

        impl Serializer<$number> for $format {
            fn serialize<'a>(&self, value: &'a $number) -> Result<Serialized<'a>, FormatError> {
                Ok(Some(value.to_be_bytes().to_vec().into()))
            }
        }

        impl Deserializer for $format {
            type Output<'a> = $number;

            fn deserialize(&self, bytes: &[u8]) -> Result<$number, FormatError> {
                exactly(bytes, concat!("an ", stringify!($number))).map(<$number>::from_be_bytes)
            }
        }
    )+};
}

numbers! {
    I16(i16) as "ShortSerializer",
    I32(i32) as "IntegerSerializer",
    I64(i64) as "LongSerializer",
    F32(f32) as "FloatSerializer",
    F64(f64) as "DoubleSerializer"
}

/// A UUID in its 36 characters, as Java's `UUIDSerializer` writes it.
///
/// Its value is a `u128`, which the `uuid` crate converts with `as_u128` and `from_u128`.
#[derive(Clone, Copy, Debug, Default)]
pub struct UuidText;

impl Serializer<u128> for UuidText {
    fn serialize<'a>(&self, value: &'a u128) -> Result<Serialized<'a>, FormatError> {
        let mut text = vec![0; Hyphenated::LENGTH];
        Uuid::from_u128(*value).hyphenated().encode_lower(&mut text);
        Ok(Some(text.into()))
    }
}

impl Deserializer for UuidText {
    type Output<'a> = u128;

    fn deserialize(&self, bytes: &[u8]) -> Result<u128, FormatError> {
        let text: [u8; Hyphenated::LENGTH] = exactly(bytes, "a UUID as text")?;
        let uuid = Uuid::try_parse_ascii(&text).map_err(|_| "it is not a UUID")?;
        Ok(uuid.as_u128())
    }
}

/// Another format, with `None` for null: a record without a key, or a tombstone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nullable<F>(pub F);

impl<T, F: Serializer<T>> Serializer<Option<T>> for Nullable<F> {
    fn serialize<'a>(&self, value: &'a Option<T>) -> Result<Serialized<'a>, FormatError> {
        value.as_ref().map_or(Ok(None), |it| self.0.serialize(it))
    }
}

impl<F: Deserializer> Deserializer for Nullable<F> {
    type Output<'a> = Option<F::Output<'a>>;

    fn deserialize<'a>(&self, bytes: &'a [u8]) -> Result<Self::Output<'a>, FormatError> {
        self.0.deserialize(bytes).map(Some)
    }

    fn null<'a>(&self) -> Option<Self::Output<'a>> {
        Some(None)
    }
}

fn exactly<const N: usize>(bytes: &[u8], what: &str) -> Result<[u8; N], FormatError> {
    let wrong_size = |_| format!("{what} has {N} bytes, not {}", bytes.len()).into();
    bytes.try_into().map_err(wrong_size)
}
