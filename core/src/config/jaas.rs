//! `sasl.jaas.config`: `module flag name="value" ...;`. Errors quote none of it.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

const SHAPE: &str = r#"is not of the form `LoginModule required name="value" ...;`"#;

/// One login module.
#[derive(Default)]
pub(super) struct Jaas {
    pub(super) module: String,
    pub(super) options: BTreeMap<String, String>,
}

enum Token {
    Text(String),
    Equals,
    End,
}

pub(super) fn parse(text: &str) -> Result<Jaas, String> {
    use Token::{End, Equals, Text};

    let is_flag = |word: &str| {
        let flags = ["required", "requisite", "sufficient", "optional"];
        flags.iter().any(|flag| word.eq_ignore_ascii_case(flag))
    };
    let tokens = tokens(text).ok_or(SHAPE)?;
    let (module, mut rest) = match &tokens[..] {
        [Text(module), Text(flag), rest @ ..] if is_flag(flag) => (module.clone(), rest),
        _ => return Err(SHAPE.into()),
    };
    let mut options = BTreeMap::new();
    while let [Text(name), Equals, Text(value), more @ ..] = rest {
        options.insert(name.clone(), value.clone());
        rest = more;
    }
    match rest {
        [End] => Ok(Jaas { module, options }),
        [] => Err(
            "does not end in a semicolon; in a .properties file, end every line of the \
             value but the last with a backslash"
                .into(),
        ),
        _ => Err(SHAPE.into()),
    }
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let is_word = |c: &char| !c.is_whitespace() && !"=;\"'/".contains(*c);
    let mut chars = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(first) = chars.next() {
        match first {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::End),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, first)?)),
            '/' => skip_comment(&mut chars)?,
            _ if first.is_whitespace() => {}
            _ => {
                let rest = std::iter::from_fn(|| chars.next_if(is_word));
                tokens.push(Token::Text([first].into_iter().chain(rest).collect()));
            }
        }
    }
    Some(tokens)
}

/// Reads up to the closing `quote`, with the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
                    let more = more.take(if first <= '3' { 2 } else { 1 });
                    let digits: String = [first].into_iter().chain(more).collect();
                    u8::from_str_radix(&digits, 8).ok()?.into()
                }
                other => other,
            },
            c => c,
        });
    }
}

fn skip_comment(chars: &mut Peekable<Chars<'_>>) -> Option<()> {
    match chars.next()? {
        '/' => _ = chars.find(|&c| c == '\n'),
        '*' => while !(chars.next()? == '*' && chars.next_if_eq(&'/').is_some()) {},
        _ => return None,
    }
    Some(())
}
