//! PEM text, also with the line breaks that a `.properties` file has taken out of it.

use base64::prelude::{BASE64_STANDARD, Engine};

/// The sections whose label `wanted` accepts, each with its label. Errors quote none of the text.
pub(super) fn sections(
    text: &str,
    wanted: fn(&str) -> bool,
) -> Result<Vec<(&str, Vec<u8>)>, String> {
    let mut found = Vec::new();
    for section in text.split("-----BEGIN ").skip(1) {
        let cut_short = "has a PEM section with no END line; in a .properties file, end every \
            line of the value but the last with a backslash";
        let (label, rest) = section.split_once("-----").ok_or(cut_short)?;
        let (body, _) = rest.split_once("-----END ").ok_or(cut_short)?;
        if !wanted(label) {
            continue;
        }
        if body.contains("Proc-Type:") {
            return Err(
                "has a key in OpenSSL's old encrypted form; convert it with \
                `openssl pkcs8 -topk8 -in OLD -out NEW`"
                    .into(),
            );
        }
        // An environment variable often brings its line breaks as the two characters \n.
        let base64: String = body.replace(r"\n", "").split_whitespace().collect();
        let der = BASE64_STANDARD.decode(base64);
        found.push((label, der.or(Err("has a PEM section that is not base64"))?));
    }
    Ok(found)
}
