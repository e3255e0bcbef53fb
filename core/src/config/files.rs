//! The only module of the core that reads files, and only while a configuration is being built.
//!
//! Without the `files` feature it reads none, and certificates must be given inline.

pub(super) use self::system::{is_directory, read, roots};

#[cfg(not(feature = "files"))]
mod system {
    const ABSENT: &str =
        "needs the `files` feature, which this build lacks; give the PEM text inline";

    pub(crate) fn is_directory(_: &std::path::Path) -> bool {
        false
    }

    pub(crate) fn read(_: &std::path::Path) -> Result<Vec<u8>, String> {
        Err(ABSENT.into())
    }

    pub(crate) fn roots(_: Option<&std::path::Path>) -> Result<Vec<Vec<u8>>, String> {
        Err(ABSENT.into())
    }
}

#[cfg(feature = "files")]
#[expect(clippy::disallowed_types, reason = "no engine is running yet")]
mod system {
    use std::fs::File;
    use std::io::Read;
    use std::path::Path;

    use crate::config::value::shown;

    /// Many times the size of a bundle of every public root.
    const LARGEST: u64 = 4 << 20;

    pub(crate) fn is_directory(path: &Path) -> bool {
        path.is_dir()
    }

    pub(crate) fn read(path: &Path) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let name = || shown(&path.to_string_lossy());
        File::open(path)
            .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {}: {error}", name()))?;
        if bytes.len() as u64 > LARGEST {
            return Err(format!("{} is larger than {} MiB", name(), LARGEST >> 20));
        }
        Ok(bytes)
    }

    /// The certificates in `directory`, or else those that the system trusts.
    pub(crate) fn roots(directory: Option<&Path>) -> Result<Vec<Vec<u8>>, String> {
        let found = match directory {
            Some(_) => rustls_native_certs::load_certs_from_paths(None, directory),
            None => rustls_native_certs::load_native_certs(),
        };
        if found.certs.is_empty() {
            let place = directory.map_or("is needed, as the system", |_| "the directory");
            let cause = found.errors.first().map(|error| format!(" ({error})"));
            let cause = cause.unwrap_or_default();
            return Err(format!("{place} has no CA certificates{cause}"));
        }
        Ok(found.certs.iter().map(|der| der.to_vec()).collect())
    }
}
