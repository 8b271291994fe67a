//! Which tables are wanted, under which names, and with which masks.

use millrace_masks::{MaskMap, Masks};
use millrace_model::options::{Invalid, List, Pairs, fits};
use millrace_runtime::capture::Captured;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Name;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SelectionOptions {
    /// The tables, as `schema.table`, with `*` for any text. Each can be read under that name.
    pub tables: List<String>,
    /// Tables to leave out of those patterns.
    exclude: List<String>,
    /// Tables that are made of several, such as `shop.orders: "shop_*.orders_*"`. Their parts need not be in `tables`.
    merge: Pairs<List<String>>,
    /// Puts the row as it was, with the operation `b`, before each update.
    before: bool,
    /// By table, and then by column, what hides its values before its rows are stored. A table that is named without
    /// `*` stops if it lacks such a column.
    mask: Pairs<MaskMap>,
}

pub struct Selection {
    tables: Vec<String>,
    exclude: Vec<String>,
    merge: Vec<(String, List<String>)>,
    pub before: bool,
    masks: Vec<(String, Masks)>,
}

/// The copies that gh-ost and pt-online-schema-change work on, and the databases' own tables.
fn is_internal(name: &Name) -> bool {
    let is_copy = ["_gho", "_ghc", "_del", "_new", "_old"].iter().any(|end| name.table.ends_with(end));
    (name.table.starts_with('_') && is_copy)
        || ["mysql", "sys", "information_schema", "performance_schema"].contains(&&*name.schema)
}

fn check(pattern: &str) -> Result<(), Invalid> {
    match pattern.split('.').collect::<Vec<_>>()[..] {
        [schema, table] if !schema.is_empty() && !table.is_empty() && !pattern.contains(char::is_whitespace) => Ok(()),
        _ => Err(Invalid::new(format!("`{pattern}` is not `schema.table`"))
            .help("write `*` for any text, and `_` for a dot or a blank in a name")),
    }
}

impl SelectionOptions {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.merge.0.is_empty()
    }
}

impl Selection {
    pub fn new(options: SelectionOptions) -> Result<Self, Invalid> {
        if options.is_empty() {
            return Err(Invalid::new("`tables` is missing").help("name them as `schema.table`, or all as `schema.*`"));
        }
        let SelectionOptions { tables, exclude, merge, before, mask } = options;
        let merged = merge.0.iter().flat_map(|(name, parts)| parts.iter().chain([name]));
        let all = tables.iter().map(|own| ("tables", own)).chain(exclude.iter().map(|own| ("exclude", own)));
        for (key, pattern) in all.chain(merged.map(|own| ("merge", own))) {
            check(pattern).map_err(|invalid| invalid.within(key))?;
        }
        if let Some((name, _)) = merge.0.iter().find(|(name, _)| name.contains('*')) {
            return Err(Invalid::new("a merged table's own name has no `*`").within(name).within("merge"));
        }
        let mut selection = Self { tables: tables.0, exclude: exclude.0, merge: merge.0, before, masks: Vec::new() };
        for (table, options) in mask.0 {
            let is_part =
                selection.merge.iter().any(|(own, parts)| *own != table && parts.iter().any(|part| fits(part, &table)));
            let masks = match selection.captured().may_have(&table) && !is_part {
                true => Masks::new(options),
                false => Err(Invalid::new(format!("`{table}` is not among the tables"))
                    .help("a merged table goes by its own name")),
            };
            let masks = masks.map_err(|invalid| invalid.within(&table).within("mask"))?;
            selection.masks.push((table.clone(), if table.contains('*') { masks.optional() } else { masks }));
        }
        selection.masks.sort_by_key(|(table, _)| table.contains('*'));
        Ok(selection)
    }

    pub fn captured(&self) -> Captured {
        let tables = self.tables.iter().chain(self.merge.iter().map(|(name, _)| name)).cloned().collect();
        Captured { tables, has_before: self.before }
    }

    /// Every name and pattern that a physical table can be wanted by.
    pub fn patterns(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().chain(self.merge.iter().flat_map(|(_, parts)| parts.iter()))
    }

    /// The table that a physical one is, or is a part of; and whether it is a part. `None` if it is not wanted.
    pub fn logical(&self, name: &Name) -> Option<(Name, bool)> {
        let text = name.to_string();
        let is_among = |patterns: &[String]| patterns.iter().any(|pattern| fits(pattern, &text));
        if is_among(&self.exclude) || (is_internal(name) && self.patterns().all(|own| *own != text)) {
            return None;
        }
        match self.merge.iter().find(|(own, parts)| is_among(parts) || (*own == text && is_among(&self.tables))) {
            Some((own, _)) => own.split_once('.').map(|(schema, table)| (Name::new(schema, table), true)),
            None => is_among(&self.tables).then(|| (name.clone(), false)),
        }
    }

    pub fn wants(&self, name: &Name) -> bool {
        self.logical(name).is_some()
    }

    /// Whether a table is the copy that an online migration has made of another.
    pub fn is_copy(copy: &Name, of: &Name) -> bool {
        is_internal(copy) && copy.table.trim_start_matches('_').starts_with(of.table.trim_start_matches('_'))
    }

    pub fn masks(&self, logical: &Name) -> Masks {
        let own = self.masks.iter().filter(|(pattern, _)| fits(pattern, &logical.to_string()));
        own.fold(Masks::default(), |all, (_, masks)| all.or(masks))
    }

    pub fn has_masks(&self) -> bool {
        !self.masks.is_empty()
    }
}
