//! Who may define what.

use millrace_catalog::Role;
use millrace_pipeline::remote::{find, names_script, runs_code};
use serde_json::Value;

use super::Id;
use super::secrets::{STARS, mask};
use crate::app::App;
use crate::auth::Caller;
use crate::error::{ApiError, Flaw, Result};

const BYTES_MAX: usize = 1 << 20;
/// What a contact group may hold that reaches no host of its own choice.
const PLAIN_CONTACT: [&str; 7] = ["email", "sms", "via", "subject", "text", "min_severity", "resolved"];

fn refusal((section, name): &Id, (field, why): (String, &str)) -> ApiError {
    let flaw = Flaw { section: section.clone(), name: name.clone(), field, message: why.to_owned(), help: None };
    ApiError { status: axum::http::StatusCode::FORBIDDEN, ..ApiError::flawed(vec![flaw]) }
}

/// Whether the caller may write, replace or delete such a definition.
pub fn may_change(caller: &Caller, id: &Id, body: &Value) -> Result<()> {
    let reads = |key: &str, value: &Value| match value {
        Value::String(text) if text.contains("${env:") || text.contains("${file:") => {
            Some("only an admin may use `${env:}` and `${file:}`")
        }
        _ if ["tables", "flows"].contains(&&*id.0) && names_script(key, value) => {
            Some("only an admin may name a script's file; give its `code`")
        }
        _ => None,
    };
    let found = match &*id.0 {
        _ if caller.role == Role::Admin => None,
        "flows" if body["lookups"].as_object().is_some_and(|all| all.values().any(|own| own.get("url").is_some())) => {
            Some(("lookups".to_owned(), "only an admin may change a flow that calls other hosts"))
        }
        "tables" | "flows" if body.get("mask").is_some() => {
            Some(("mask".to_owned(), "only an admin may change a table that has masks"))
        }
        // Only the route that has checked whose they are lets a tenant come this far.
        "tenant_masks" if caller.role == Role::Tenant => find("", body, &|key, value| match value {
            Value::Object(_) | Value::String(_) if key == "lua" => Some("only an admin may write a mask in Lua"),
            _ => reads(key, value),
        }),
        "tables" | "flows" | "alerts" | "lists" => find("", body, &reads),
        "contacts" => {
            let calls = body.as_object().into_iter().flatten().find(|(key, _)| !PLAIN_CONTACT.contains(&key.as_str()));
            calls
                .map(|(key, _)| (key.clone(), "only an admin may change a group that has more than mail and SMS"))
                .or_else(|| find("", body, &reads))
        }
        "tenants" | "tenant_masks" | "changes" => Some((String::new(), "only an admin may decide who sees what")),
        _ => Some((String::new(), "only an admin may define what reads or writes files, or calls other hosts")),
    };
    found.map_or(Ok(()), |found| Err(refusal(id, found)))
}

/// Whoever writes a table's rules decides what lands in which column, and so what a tenant's masks hide.
pub fn may_change_granted(app: &App, caller: &Caller, id: &Id, body: &Value) -> Result<()> {
    let plan = app.running.get().map(|running| running.engine.lock().plan().clone()).unwrap_or_default();
    let mut granted =
        Vec::from_iter(plan.tenants.iter().flat_map(|tenant| &tenant.grants).map(|grant| grant.table.clone()));
    // So does whoever writes what a granted flow reads.
    for (_, reads, writes) in plan.graph().into_iter().rev().filter(|(stage, ..)| stage.starts_with("flow:")) {
        granted.extend(writes.iter().any(|own| granted.contains(own)).then_some(reads).into_iter().flatten());
    }
    match caller.role != Role::Admin
        && ["tables", "flows"].contains(&&*id.0)
        && granted.iter().any(|own| *own == id.1 || body["renamed_from"] == **own)
    {
        true => Err(refusal(id, (String::new(), "only an admin may change a table that a tenant gets"))),
        false => Ok(()),
    }
}

/// Whether the caller may, and whether it may come through the API at all.
pub fn may_define(caller: &Caller, id: &Id, body: &Value) -> Result<()> {
    may_change(caller, id, body)?;
    if body.to_string().len() > BYTES_MAX {
        return Err(ApiError::new(axum::http::StatusCode::PAYLOAD_TOO_LARGE, "a definition has at most 1 MiB"));
    }
    runs_code(&id.0, body).map_or(Ok(()), |found| Err(refusal(id, found)))
}

/// Whether an agent may be sent this. Every enrolled agent can read it, and it is checked on another machine than its own.
pub fn may_send(caller: &Caller, id: &Id, body: &Value) -> Result<()> {
    may_define(caller, id, body)?;
    let script = |key: &str, value: &Value| {
        names_script(key, value).then_some("an agent is sent no file; give the script's `code`")
    };
    let secret = |_: &str, value: &Value| {
        let why = "every agent can read this, so use `${env:NAME}` or `${file:PATH}`, which the agent fills in";
        value.as_str().filter(|text| text.contains(STARS)).map(|_| why)
    };
    let found = find("", body, &script).or_else(|| find("", &mask(&id.0, body, true), &secret));
    found.map_or(Ok(()), |found| Err(refusal(id, found)))
}
