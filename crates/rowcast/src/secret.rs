//! Hides secrets in text that is about to be shown. Each hidden byte becomes `*`, so places stay.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const NAME: &str = r"(?i-u:passw(?:or)?d|passphrase|pwd|secret|token|credential|(?:api|access|private)[_.-]?key|(?:\b|_)(?:pass|pw)\b)";

/// What comes before a password in a URL, with or without its scheme, and the password.
const LOGIN: &str =
    r#"(://[^\s:/@"']*:|(?:^|[\s"'=`])[0-9A-Za-z_.-]+:)((?:[^\s"'/]\S*)?)(@[0-9A-Za-z\[])"#;

/// The patterns are constant, and a test shows that each compiles.
fn pattern(text: &str) -> Option<Regex> {
    Regex::new(text).ok()
}

fn masked<'t>(pattern: Option<&Regex>, text: &'t str) -> Cow<'t, str> {
    let mask =
        |found: &Captures<'_>| format!("{}{}{}", &found[1], "*".repeat(found[2].len()), &found[3]);
    pattern.map_or(text.into(), |pattern| pattern.replace_all(text, mask))
}

/// Whether a setting or a variable with this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| pattern(NAME));
    PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(name))
}

/// A sentence with the password of each URL hidden.
pub fn without_passwords(text: &str) -> Cow<'_, str> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| pattern(LOGIN));
    if text.contains('@') { masked(PATTERN.as_ref(), text) } else { text.into() }
}

/// Lines of a script or of settings with those passwords hidden, and the value of each setting
/// that has a [secret's name](is_secret_name). A variable or an object in its place stays.
pub fn without_secrets(text: &str) -> String {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let value = r#""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s!$\[{=][^\n]*?"#;
        pattern(&format!(
            r#"(?m)({NAME}[0-9A-Za-z_]*["']?[ \t]*[=:][ \t]*|\bpassword[ \t]+|(?i-u:authorization)["']?[ \t]*[=:][ \t]*)({value})([ \t]+and[ \t]|[ \t]*[,}}][ \t]|$)"#
        ))
    });
    masked(PATTERN.as_ref(), &without_passwords(text)).into_owned()
}

#[test]
fn secrets_are_hidden_and_all_else_stays() {
    for (text, shown) in [
        ("mqtt://ann:p@s/s@host:1883", "mqtt://ann:*****@host:1883"),
        ("cannot read ann:pw@db/plant", "cannot read ann:**@db/plant"),
        ("user=ann and password = a b and port=1", "user=ann and password = *** and port=1"),
        ("set mqtt_pw = \"a and b\"\nport = 1", "set mqtt_pw = *********\nport = 1"),
        ("headers = \"Authorization: Bearer x\"", "headers = \"Authorization: *********"),
        ("user ann and password x and port 1", "user ann and password * and port 1"),
        ("vars = { api_key = 'x', site = 'y' }", "vars = { api_key = ***, site = 'y' }"),
    ] {
        assert_eq!(without_secrets(text), shown);
    }
    for text in
        ["postgres://ann@db:5432/a", "password = !pw", r#""token": {"type": "int"}"#, "bypass = 1"]
    {
        assert_eq!(without_secrets(text), text);
    }
    assert!(is_secret_name("MQTT_PASSWORD") && !is_secret_name("passes"));
}
