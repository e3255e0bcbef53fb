//! The table of keys. Each row is a parser, a typed setter and a line of the reference.

/// What is known of a key, whichever settings it belongs to.
pub(super) struct Spec {
    /// Java's spelling, then any other.
    pub(super) names: &'static [&'static str],
    pub(super) default: &'static str,
    pub(super) setter: &'static str,
    pub(super) doc: &'static str,
}

/// One setting of a `T`.
pub(super) struct Key<T> {
    pub(super) spec: Spec,
    pub(super) set: fn(&mut T, &str) -> Result<(), String>,
}

/// Settings that are read through a table of keys.
pub(super) trait Settings: Default + 'static {
    const KEYS: &[Key<Self>];
}

/// Declares the keys of a settings type, and a setter for each on a builder. A row is:
///
/// ```text
/// /// What the key prevents.
/// setter(Type): "java.name" | "other.name" = "default",
///     |settings, text| ...;
/// ```
macro_rules! keys {
    (
        impl$(<$client:ident>)? $builder:ident<$target:ty> => $settings:ty;
        $(
            $(#[doc = $doc:literal])+
            $setter:ident($type:ty): $name:literal $(| $alias:literal)* = $default:literal,
                $set:expr;
        )+
    ) => {
        impl $crate::config::table::Settings for $settings {
            const KEYS: &[$crate::config::table::Key<Self>] = &[$(
                $crate::config::table::Key {
                    spec: $crate::config::table::Spec {
                        names: &[$name $(, $alias)*],
                        default: $default,
                        setter: stringify!($setter),
                        doc: concat!($($doc),+),
                    },
                    set: $set,
                },
            )+];
        }

        impl$(<$client>)? $builder<$target> {$(
            $(#[doc = $doc])+
            #[doc = concat!("\nSets `", $name, "`.")]
            #[doc(alias = $name $(, alias = $alias)*)]
            pub fn $setter(self, value: $type) -> Self {
                self.set($name, $crate::config::value::ToText::to_text(&value))
            }
        )+}
    };
}
