//! Finding the files that globs name, reading no more folders than they reach.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};
use millrace_model::options::{Invalid, Pairs, resolve_path};
use millrace_rules::{Matcher, Regex};
use schemars::JsonSchema;
use serde::Deserialize;

/// How deep `**` goes.
const DEPTH_MAX: usize = 64;
const DATE_PARTS: [(&str, usize); 6] = [("%Y", 4), ("%y", 2), ("%m", 2), ("%d", 2), ("%H", 2), ("%M", 2)];

enum Part {
    Name(OsString),
    /// With whether it matches hidden names, which as in a shell takes a leading dot.
    Wild(GlobMatcher, bool),
    Regex(Box<Regex>),
    AnyFolders,
}

/// Files in one folder.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "FileGroup")]
pub struct Group {
    /// The folder, which is no glob.
    dir: PathBuf,
    /// A regex that matches the whole of each name.
    regex: String,
    /// Headers for the events of these files.
    #[serde(default)]
    headers: Pairs,
}

impl Part {
    fn new(text: &str) -> Result<Self, Invalid> {
        let dated = DATE_PARTS
            .iter()
            .fold(text.to_owned(), |text, (escape, digits)| text.replace(escape, &"[0-9]".repeat(*digits)));
        Ok(match &*dated {
            "**" => Self::AnyFolders,
            text if !text.contains(['*', '?', '[', '{', '\\']) => Self::Name(text.into()),
            text => {
                let glob = Glob::new(text)
                    .map_err(|error| Invalid::new(format!("the glob is not valid: {}", error.kind())))?;
                Self::Wild(glob.compile_matcher(), text.starts_with('.'))
            }
        })
    }

    fn fits(&self, name: &std::ffi::OsStr) -> bool {
        let hidden = name.as_encoded_bytes().starts_with(b".");
        match self {
            Self::Name(own) => own == name,
            Self::Wild(matcher, dotted) => (*dotted || !hidden) && matcher.is_match(name),
            Self::Regex(regex) => Matcher::default().is_match(regex, &name.to_string_lossy()).unwrap_or(false),
            Self::AnyFolders => !hidden,
        }
    }
}

pub struct Pattern {
    /// Absolute, for messages.
    pub text: String,
    parts: Vec<Part>,
    headers: Vec<(String, String)>,
}

fn fits(parts: &[Part], names: &[&std::ffi::OsStr]) -> bool {
    match (parts, names) {
        ([], names) => names.is_empty(),
        ([any @ Part::AnyFolders, rest @ ..], _) => {
            fits(rest, names) || names.split_first().is_some_and(|(name, below)| any.fits(name) && fits(parts, below))
        }
        ([part, rest @ ..], [name, below @ ..]) => part.fits(name) && fits(rest, below),
        (_, []) => false,
    }
}

impl Pattern {
    fn new(text: &str, base: &Path) -> Result<Self, Invalid> {
        if text.is_empty() || text.starts_with("~/") {
            return Err(Invalid::new(format!("`{text}` is not a path"))
                .help("write it in full, or start it with `${env:HOME}`"));
        }
        let path = resolve_path(base, text.as_ref());
        // The configuration's own folder is no glob, whatever its name holds.
        let literal = path.iter().zip(base).take_while(|(a, b)| a == b).count();
        let part = |(index, name): (usize, &std::ffi::OsStr)| {
            if index < literal { Ok(Part::Name(name.into())) } else { Part::new(&name.to_string_lossy()) }
        };
        let mut parts: Vec<Part> = path.iter().enumerate().map(part).collect::<Result<_, _>>()?;
        if matches!(parts.last(), Some(Part::AnyFolders)) {
            parts.push(Part::new("*")?);
        }
        Ok(Self { text: path.display().to_string(), parts, headers: Vec::new() })
    }

    fn of_group(group: &Group, base: &Path) -> Result<Self, Invalid> {
        let (dir, regex) =
            (resolve_path(base, &group.dir), Regex::whole(&group.regex).map_err(|invalid| invalid.within("regex"))?);
        let parts = dir.iter().map(|name| Part::Name(name.into())).chain([Part::Regex(Box::new(regex))]).collect();
        Ok(Self { text: dir.join(&group.regex).display().to_string(), parts, headers: group.headers.0.clone() })
    }

    fn matches(&self, path: &Path) -> bool {
        fits(&self.parts, &path.iter().collect::<Vec<_>>())
    }
}

/// What a walk came upon.
#[derive(Default)]
pub struct Walk {
    pub files: Vec<PathBuf>,
    /// The folders in which a matching name could appear.
    pub folders: Vec<PathBuf>,
    pub errors: Vec<String>,
}

impl Walk {
    fn descend(&mut self, path: PathBuf, parts: &[Part], depth: usize) {
        let Some((part, rest)) = parts.split_first() else { return self.files.push(path) };
        if let Part::Name(name) = part {
            let next = path.join(name);
            // A folder that does not exist yet will be made in this one.
            if rest.is_empty() || !next.exists() {
                self.folders.push(path);
            }
            return self.descend(next, rest, depth);
        }
        let entries = match path.read_dir() {
            Ok(entries) => {
                entries.flatten().map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => return,
            Err(error) => return self.errors.push(format!("cannot list {}: {error}", path.display())),
        };
        let mut entries: Vec<(OsString, bool)> = entries.collect();
        // A data folder is never input.
        if entries.iter().any(|(name, _)| name == "commits.a") {
            return;
        }
        entries.retain(|(name, _)| part.fits(name));
        entries.sort();
        self.folders.push(path.clone());
        if matches!(part, Part::AnyFolders) {
            self.descend(path.clone(), rest, depth);
            // Links to folders are not followed here, since they can form a loop.
            let folders = entries.iter().filter(|(_, is_folder)| *is_folder && depth < DEPTH_MAX);
            folders.for_each(|(name, _)| self.descend(path.join(name), parts, depth + 1));
        } else {
            entries.iter().for_each(|(name, _)| self.descend(path.join(name), rest, depth));
        }
    }
}

pub struct Globs {
    pub patterns: Vec<Pattern>,
    excluded_paths: Vec<Pattern>,
    excluded_names: Vec<Part>,
}

impl Globs {
    pub fn new(paths: &[String], groups: &[Group], exclude: &[String], base: &Path) -> Result<Self, Invalid> {
        if paths.is_empty() && groups.is_empty() {
            return Err(Invalid::new("`paths` is missing or empty").within("paths"));
        }
        let mut globs = Self { patterns: Vec::new(), excluded_paths: Vec::new(), excluded_names: Vec::new() };
        for (index, text) in paths.iter().enumerate() {
            globs.patterns.push(Pattern::new(text, base).map_err(|invalid| invalid.within(index).within("paths"))?);
        }
        for (index, group) in groups.iter().enumerate() {
            globs
                .patterns
                .push(Pattern::of_group(group, base).map_err(|invalid| invalid.within(index).within("groups"))?);
        }
        for (index, text) in exclude.iter().enumerate() {
            match text.contains('/') {
                // `**/name` is meant to apply wherever the files are, not only below the configuration.
                true => Pattern::new(text, if text.starts_with("**") { Path::new("/") } else { base })
                    .map(|pattern| globs.excluded_paths.push(pattern)),
                false => Part::new(text).map(|part| globs.excluded_names.push(part)),
            }
            .map_err(|invalid| invalid.within(index).within("exclude"))?;
        }
        Ok(globs)
    }

    pub fn excludes(&self, path: &Path) -> bool {
        self.excluded_names.iter().any(|part| path.file_name().is_some_and(|name| part.fits(name)))
            || self.excluded_paths.iter().any(|pattern| pattern.matches(path))
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(path)) && !self.excludes(path)
    }

    /// The headers of the first group that has some and that the file is in.
    pub fn headers(&self, path: &Path) -> &[(String, String)] {
        self.patterns
            .iter()
            .find(|pattern| !pattern.headers.is_empty() && pattern.matches(path))
            .map_or(&[], |pattern| &pattern.headers)
    }

    /// The names that match. Some may not exist or may not be files.
    pub fn walk(&self, pattern: &Pattern) -> Walk {
        let mut walk = Walk::default();
        walk.descend(PathBuf::new(), &pattern.parts, 0);
        walk.files.retain(|path| !self.excludes(path));
        walk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_a_shell_would() {
        let paths = ["logs/*.log*", "/var/**/app-%Y-%m-%d.{log,txt}", "../x/?"].map(String::from);
        let globs = Globs::new(&paths, &[], &["*.gz".into(), "**/old/*".into()], "/etc/[a]".as_ref()).unwrap();
        for path in ["/etc/[a]/logs/a.log.1", "/var/app-2026-12-25.log", "/var/a/b/app-2026-12-25.txt", "/etc/x/y"] {
            assert!(globs.matches(path.as_ref()), "{path}");
        }
        for path in [
            "/etc/a/logs/a.log",
            "/etc/[a]/logs/.a.log.swp",
            "/etc/[a]/logs/a/b.log",
            "/etc/[a]/logs/a.log.gz",
            "/var/app-x.log",
            "/var/old/app-2026-12-25.log",
        ] {
            assert!(!globs.matches(path.as_ref()), "{path}");
        }
    }
}
