//! Serving definitions without their secrets.
//!
//! A secret is served as stars and a tag. A definition that comes back with those keeps the secret, wherever in a
//! list it has moved. Tags are keyed anew at each start, so none can be guessed from.

use std::sync::OnceLock;

use aws_lc_rs::hmac;
use millrace_pipeline::is_secret;
use serde_json::Value;

use crate::error::{ApiError, Result};

pub const STARS: &str = "********";

fn tagged(secret: &str) -> String {
    static KEY: OnceLock<Option<hmac::Key>> = OnceLock::new();
    let key = KEY.get_or_init(|| crate::auth::random().ok().map(|bytes| hmac::Key::new(hmac::HMAC_SHA256, &bytes)));
    STARS.to_owned()
        + &key.iter().map(|key| hex::encode(&hmac::sign(key, secret.as_bytes()).as_ref()[..6])).collect::<String>()
}

fn is_reference(text: &str) -> bool {
    (text.starts_with("${env:") || text.starts_with("${file:")) && text.find('}') == Some(text.len() - 1)
}

/// Rules hold no secrets, but for a script's own settings and the keys of masks.
fn is_plain(section: &str, keys: &[&str]) -> bool {
    ["tables", "alerts", "lists"].contains(&section) && !keys.contains(&"config") && !keys.contains(&"mask")
}

/// What is shown instead of a value, if it is a secret. `keys` leads to it.
fn disguise(section: &str, keys: &[&str], text: &str, is_admin: bool) -> Option<String> {
    let (key, parent) =
        (keys.last().copied().unwrap_or_default(), keys.iter().rev().nth(1).copied().unwrap_or_default());
    let calls =
        ["contacts", "channels"].contains(&section) || (section == "sinks" && ["url", "endpoint"].contains(&key));
    let is_whole = is_secret(key)
        || key.ends_with("key.pem")
        || key.ends_with("api_key")
        || ["users", "env"].contains(&parent)
        || (parent == "headers" && section != "sources")
        || (!is_admin && keys.iter().any(|key| ["body", "command", "args"].contains(key)));
    if is_plain(section, keys) || is_reference(text) || text.is_empty() {
        return None;
    }
    if is_whole {
        return Some(tagged(text));
    }
    let (scheme, rest) = text
        .split_once("://")
        .filter(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+:".contains(c)))?;
    let after_login = rest.rsplit_once('@').map_or(rest, |(_, after)| after);
    let (host, tail) = after_login.split_at(after_login.find(['/', '?', '#']).unwrap_or(after_login.len()));
    // A robot's URL is its password.
    let ends_in_reference = |part: &str| part.rfind("${").is_some_and(|at| is_reference(&part[at..]));
    let has_login = rest.rsplit_once('@').is_some_and(|(login, _)| !ends_in_reference(login));
    let is_private = has_login || (!ends_in_reference(tail) && (tail.contains('?') || (calls && tail.len() > 1)));
    let has_odd_login = rest.split_once('@').is_some_and(|(login, _)| login.contains(['/', '?']));
    is_private.then(|| format!("{scheme}://{}/{}", if has_odd_login { "" } else { host }, tagged(text)))
}

fn walk<'a>(
    value: &'a Value,
    keys: &mut Vec<&'a str>,
    change: &mut impl FnMut(&[&str], &str) -> Option<Value>,
) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| walk(item, keys, change)).collect(),
        Value::Object(pairs) => {
            let each = pairs.iter().map(|(key, value)| {
                keys.push(key);
                (key.clone(), (walk(value, keys, change), keys.pop()).0)
            });
            each.collect()
        }
        Value::String(text) => change(keys, text).unwrap_or_else(|| value.clone()),
        Value::Number(number) => change(keys, &number.to_string()).unwrap_or_else(|| value.clone()),
        Value::Null | Value::Bool(_) => value.clone(),
    }
}

pub fn mask(section: &str, body: &Value, is_admin: bool) -> Value {
    walk(body, &mut Vec::new(), &mut |keys, text| disguise(section, keys, text, is_admin).map(Value::from))
}

/// Puts back the secrets of `known` where `body` has their stars. One can only stay where it is masked again.
pub fn unmask(section: &str, body: &Value, known: &[Value]) -> Result<Value> {
    let (mut secrets, mut lost) = (Vec::new(), None);
    for old in known {
        walk(old, &mut Vec::new(), &mut |keys, text| {
            secrets.extend(disguise(section, keys, text, true).map(|_| text.to_owned()));
            None
        });
    }
    let restored = walk(body, &mut Vec::new(), &mut |keys, text| {
        let (_, tag) = text.rsplit_once(STARS).filter(|_| !is_plain(section, keys))?;
        (tag.len() == 12 && tag.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(())?;
        let secret = secrets.iter().find(|secret| disguise(section, keys, secret, true).as_deref() == Some(text));
        lost = lost.take().or(secret.is_none().then(|| keys.join(".")));
        secret.map(|secret| secret.as_str().into())
    });
    lost.map_or(Ok(restored), |field| {
        Err(ApiError::invalid(
            &field,
            "these stars stand for no secret of this definition; load it again, or enter the secret",
        ))
    })
}

#[test]
fn secrets_are_hidden_and_come_back_where_they_are_hidden_again() {
    use serde_json::json;
    let body = json!({
        "slack": ["https://hooks.test/SECRET1", "https://hooks.test/SECRET2"], "email": "a@b.test", "url": "smtp://me:SE/CRET@mail.test",
        "webhook": { "url": "${env:HOOK}", "headers": { "X-Key": "SECRET" } }, "auth_token": 12345, "alertmanager": "http://am.test:9093",
    });
    let mut masked = mask("contacts", &body, true);
    let text = masked.to_string();
    assert!(
        !text.contains("CRET")
            && !text.contains(":12345")
            && ["hooks.test/*", "a@b.test", "${env:HOOK}", "am.test:9093"].iter().all(|part| text.contains(part))
    );
    masked["slack"].as_array_mut().unwrap().remove(0);
    let restored = unmask("contacts", &masked, std::slice::from_ref(&body)).unwrap();
    assert_eq!(
        (&restored["slack"], &restored["auth_token"]),
        (&json!(["https://hooks.test/SECRET2"]), &json!("12345"))
    );
    assert_eq!(
        unmask("contacts", &json!({ "subject": masked["auth_token"] }), &[body]).unwrap_err().flaws[0].field,
        "subject"
    );
}
