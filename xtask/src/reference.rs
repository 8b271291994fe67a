//! The reference page, written from the JSON Schema that the binary prints.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Map, Value, json};

const INTRO: &str = "# Configuration reference

<!-- Written by `cargo xtask gen` from the doc comments of the option types. Edit those. -->

Every section is optional. [Configuration](configuration.md) explains the file as a whole, and `millrace schema` prints
this page as JSON Schema. Where a value may be a list, a single item will do.
";

struct Page {
    definitions: Value,
    text: String,
    /// The definitions that have been linked to, and those of them that are still to be written.
    linked: Vec<String>,
    queue: VecDeque<String>,
}

fn about(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

fn choices(schema: &Value) -> &[Value] {
    schema["oneOf"].as_array().or(schema["anyOf"].as_array()).map_or(&[], Vec::as_slice)
}

fn words_of(choices: &[Value]) -> impl Iterator<Item = &Value> {
    choices.iter().flat_map(|each| each["enum"].as_array().into_iter().flatten().chain(each.get("const")))
}

/// `PatternStep` as "Pattern step".
fn title(name: &str) -> String {
    let name = name.trim_end_matches("Config").trim_end_matches("Options");
    name.char_indices()
        .flat_map(|(at, c)| if at > 0 && c.is_uppercase() { vec![' ', c.to_ascii_lowercase()] } else { vec![c] })
        .collect()
}

impl Page {
    /// What a value may be, in a few words.
    fn kinds(&mut self, schema: &Value) -> Vec<String> {
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            if !self.linked.iter().any(|known| known == name) {
                self.linked.push(name.to_owned());
                self.queue.push_back(name.to_owned());
            }
            return vec![format!(
                "[{}](#{})",
                title(name).to_lowercase(),
                title(name).to_lowercase().replace(' ', "-")
            )];
        }
        let kind = schema["type"].as_str().or(schema["type"][0].as_str());
        let mut kinds = match (kind, schema["format"].as_str()) {
            (Some("null"), _) => Vec::new(),
            (Some("string"), format) => vec![format.unwrap_or("text").to_owned()],
            (Some("array"), _) => vec![format!("list of {}", self.kinds(&schema["items"]).join(" or "))],
            (Some("object"), _) if schema.get("additionalProperties").is_none() => vec!["options".to_owned()],
            (Some("object"), _) => {
                vec![format!("names, each with {}", self.kinds(&schema["additionalProperties"]).join(" or "))]
            }
            (Some(other), _) => vec![other.to_owned()],
            (None, _) => choices(schema).iter().flat_map(|choice| self.kinds(choice)).collect(),
        };
        let lists: Vec<String> =
            kinds.iter().filter_map(|kind| kind.strip_prefix("list of ")).map(str::to_owned).collect();
        kinds.retain(|kind| !lists.iter().any(|items| items.split(" or ").any(|item| item == kind)));
        kinds
    }

    fn keys(&mut self, schema: &Value, with_header: bool, fallback: &str) {
        if with_header {
            self.text += "\n| key | value | meaning |\n|---|---|---|\n";
        }
        for (key, value) in
            schema["properties"].as_object().into_iter().flatten().filter(|(_, value)| value.get("const").is_none())
        {
            let required =
                with_header && schema["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
            let (kinds, about) =
                (self.kinds(value).join(" or "), if fallback.is_empty() { about(value) } else { String::new() });
            self.text +=
                &format!("| `{key}` | {kinds} | {}{about}{fallback} |\n", if required { "**Required.** " } else { "" });
        }
    }

    fn section(&mut self, name: &str) {
        let schema = self.definitions[name].clone();
        self.text += &format!("\n## {}\n", title(name));
        self.text += &Some(about(&schema))
            .filter(|about| !about.is_empty())
            .map_or(String::new(), |about| format!("\n{about}\n"));
        match choices(&schema) {
            [] if schema.get("properties").is_some() => self.keys(&schema, true, ""),
            types @ [first, ..] if first.get("title").is_some() => {
                let is_common =
                    |(key, value): &(&String, &Value)| types.iter().all(|each| each["properties"][key] == **value);
                let all = first["properties"].as_object().into_iter().flatten();
                let common: Map<_, _> =
                    all.filter(is_common).map(|(key, value)| (key.clone(), value.clone())).collect();
                self.text += "\nBeside its `type`, each has these keys.\n";
                self.keys(&json!({ "properties": common, "required": first["required"] }), true, "");
                for mut each in types.iter().cloned() {
                    each["properties"]
                        .as_object_mut()
                        .into_iter()
                        .for_each(|own| own.retain(|key, _| !common.contains_key(key)));
                    self.text +=
                        &format!("\n### `type: {}`\n\n{}\n", each["title"].as_str().unwrap_or_default(), about(&each));
                    self.keys(&each, each["properties"].as_object().is_some_and(|own| own.len() > 1), "");
                }
            }
            keyed if keyed.iter().any(|each| each.get("properties").is_some()) && words_of(keyed).next().is_none() => {
                self.keys(&Value::Null, true, "");
                keyed.iter().for_each(|each| self.keys(each, false, &about(each)));
            }
            words => {
                self.text += "\n| value | meaning |\n|---|---|\n";
                for each in words.iter().chain(words.is_empty().then_some(&schema)) {
                    let meaning = if words.is_empty() { String::new() } else { about(each) };
                    for word in each["enum"].as_array().into_iter().flatten().chain(each.get("const")) {
                        self.text += &format!("| `{}` | {meaning} |\n", word.as_str().unwrap_or_default());
                    }
                }
            }
        }
    }
}

pub fn render(binary: &Path) -> Result<String> {
    let schema: Value = serde_json::from_slice(&Command::new(binary).arg("schema").output()?.stdout)?;
    let mut page = Page {
        definitions: schema["$defs"].clone(),
        text: INTRO.to_owned(),
        linked: Vec::new(),
        queue: VecDeque::new(),
    };
    page.keys(&schema, true, "");
    while let Some(name) = page.queue.pop_front() {
        page.section(&name);
    }
    Ok(page.text)
}
