//! The public surface as lines: each command and flag, each option, and each route with its fields. A line that has
//! once been written down must stay true.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::console::{document, output};

pub const FILE: &str = "xtask/surface.txt";

fn commands(binary: &Path, words: &[&str], lines: &mut BTreeSet<String>) -> Result<()> {
    let help = String::from_utf8(output(Command::new(binary).args(words).arg("-h"))?)?;
    let (name, mut section) = (["command"].iter().chain(words).copied().collect::<Vec<_>>().join(" "), "");
    for line in help.lines() {
        match (section, line.split_whitespace().next()) {
            _ if !line.starts_with(' ') => section = line,
            ("Commands:", Some(word)) if word != "help" && !line.starts_with("   ") => {
                commands(binary, &[words, &[word]].concat(), lines)?
            }
            ("Options:", _) => {
                let flags =
                    line.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'));
                lines.extend(
                    flags
                        .filter(|flag| !["-h", "--help", "-V", "--version"].contains(flag))
                        .map(|flag| format!("{name} {flag}")),
                );
            }
            _ => {}
        }
    }
    lines.insert(name);
    Ok(())
}

/// Adds the keys and the choices that a JSON Schema has below `path`. `within` are the definitions on the way there.
fn fields(root: &Value, schema: &Value, (path, within): (&str, &[&str]), lines: &mut BTreeSet<String>) {
    if let Some(target) = schema["$ref"].as_str().filter(|target| !within.contains(target)) {
        fields(root, root.pointer(&target[1..]).unwrap_or_default(), (path, &[within, &[target]].concat()), lines);
    }
    let path = schema["properties"]["type"]["const"].as_str().map_or(path.to_owned(), |kind| format!("{path}({kind})"));
    let choices = schema["enum"].as_array().into_iter().flatten().chain([&schema["const"]]).filter_map(Value::as_str);
    let choices = Vec::from_iter(choices.filter(|_| !path.ends_with(").type")));
    lines.extend(choices.iter().map(|choice| format!("{path} = {choice}")));
    let named = schema["properties"].as_object().into_iter().flatten().map(|(key, own)| (format!("{path}.{key}"), own));
    for (path, own) in named
        .chain(schema.get("additionalProperties").filter(|own| own.is_object()).map(|own| (format!("{path}.*"), own)))
    {
        fields(root, own, (&path, within), lines);
        lines.insert(path);
    }
    let forms = ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    forms.chain(schema.get("items")).for_each(|own| fields(root, own, (&path, within), lines));
}

pub fn lines(binary: &Path) -> Result<BTreeSet<String>> {
    let (mut lines, api) = (BTreeSet::new(), serde_json::from_slice::<Value>(&document(binary)?)?);
    commands(binary, &[], &mut lines)?;
    // Every source has the same interceptors.
    let (schema, shared): (Value, _) =
        (serde_json::from_slice(&output(Command::new(binary).arg("schema"))?)?, "#/$defs/Interceptor");
    fields(&schema, &schema, ("option ", &[shared]), &mut lines);
    fields(&schema, &schema["$defs"]["Interceptor"], ("interceptor ", &[]), &mut lines);
    for (path, item) in api["paths"].as_object().into_iter().flatten() {
        for (method, own) in item.as_object().into_iter().flatten() {
            let route = format!("route {} {path}", method.to_uppercase());
            let parameters = own["parameters"].as_array().into_iter().flatten().filter(|own| own["in"] == "query");
            lines.extend(parameters.filter_map(|own| own["name"].as_str()).map(|name| format!("{route} ?{name}")));
            for (side, body) in [("takes", &own["requestBody"]), ("gives", &own["responses"]["200"])] {
                fields(
                    &api,
                    &body["content"]["application/json"]["schema"],
                    (&format!("{route} {side} "), &[]),
                    &mut lines,
                );
            }
            lines.insert(route);
        }
    }
    Ok(lines)
}
