//! Listing a spool folder, and retiring its files.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use millrace_codecs::time::Resolver;
use millrace_model::Millis;
use millrace_rules::{Matcher, Regex};

use super::options::{Order, Settings, WhenDone};
use crate::reader::{Identity, Stamp};

const DEPTH_MAX: usize = 64;

pub struct Candidate {
    pub path: PathBuf,
    pub identity: Identity,
    pub stamp: Stamp,
    /// The time in its name, in microseconds.
    pub date: Option<i64>,
    /// No file has a later date, so it may still grow.
    pub is_followed: bool,
}

fn fits(regex: &Option<Regex>, name: &OsStr) -> Option<bool> {
    regex.as_ref().map(|regex| Matcher::default().is_match(regex, &name.to_string_lossy()).unwrap_or(false))
}

impl Settings {
    fn enters(&self, name: &OsStr) -> bool {
        !name.as_encoded_bytes().starts_with(b".") && fits(&self.exclude, name) != Some(true)
    }

    fn takes_name(&self, name: &OsStr) -> bool {
        self.enters(name)
            && !name.as_encoded_bytes().ends_with(self.suffix.as_bytes())
            && fits(&self.include, name) != Some(false)
    }

    /// Judges by the path alone.
    pub fn takes(&self, path: &Path) -> bool {
        let mut names = path.strip_prefix(&self.dir).into_iter().flat_map(Path::iter).rev();
        names.next().is_some_and(|name| self.takes_name(name))
            && names.all(|folder| self.options.recursive && self.enters(folder))
    }

    fn mark(&self, path: &Path) -> PathBuf {
        let mut mark = self.tracker_dir.join(path.strip_prefix(&self.dir).unwrap_or(path)).into_os_string();
        mark.push(&self.suffix);
        mark.into()
    }

    fn walk(&self, folder: &Path, depth: usize, found: &mut Vec<Candidate>) -> io::Result<()> {
        let failed =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot list {}: {error}", folder.display()));
        for entry in folder.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let (name, path) = (entry.file_name(), entry.path());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                // A data folder is never input.
                if self.options.recursive
                    && depth < DEPTH_MAX
                    && self.enters(&name)
                    && path != self.tracker_dir
                    && !path.join("commits.a").exists()
                {
                    // One folder that cannot be listed, such as `lost+found`, must not stop the rest.
                    self.walk(&path, depth + 1, found).or_else(|error| match error.kind() {
                        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Ok(()),
                        _ => Err(error),
                    })?;
                }
            } else if self.takes_name(&name)
                && !(self.options.when_done == WhenDone::Mark && self.mark(&path).exists())
                && let Some(meta) = path.metadata().ok().filter(std::fs::Metadata::is_file)
            {
                found.push(Candidate {
                    path,
                    identity: (&meta).into(),
                    stamp: (&meta).into(),
                    date: None,
                    is_followed: false,
                });
            }
        }
        Ok(())
    }

    /// The files to read, in order.
    pub fn list(&self, now: Millis) -> io::Result<Vec<Candidate>> {
        let mut found = Vec::new();
        self.walk(&self.dir, 0, &mut found)?;
        found.sort_by(|a, b| a.path.file_name().cmp(&b.path.file_name()));
        match self.options.order {
            Order::Oldest => found.sort_by_key(|candidate| candidate.stamp.modified()),
            Order::Youngest => found.sort_by_key(|candidate| -candidate.stamp.modified()),
            Order::Random => fastrand::shuffle(&mut found),
        }
        let Some(format) = &self.options.dated else { return Ok(found) };
        let mut resolver = Resolver::default();
        for candidate in &mut found {
            let name = candidate.path.strip_prefix(&self.dir).unwrap_or(&candidate.path).as_os_str().as_encoded_bytes();
            let starts = (0..name.len()).filter(|at| *at == 0 || !name[at - 1].is_ascii_digit());
            candidate.date = starts.into_iter().find_map(|at| resolver.micros(format.read_start(&name[at..])?, now));
        }
        // Tomorrow's file may have been made ahead of time, and ends nothing while it is empty.
        let has_begun = |candidate: &&Candidate| candidate.stamp.size > 0 || candidate.date <= Some(now * 1000);
        let latest = found.iter().filter(has_begun).filter_map(|candidate| candidate.date).max();
        found
            .iter_mut()
            .for_each(|candidate| candidate.is_followed = candidate.date.is_some() && candidate.date >= latest);
        found.sort_by_key(|candidate| candidate.date);
        Ok(found)
    }

    /// Returns the folder that has changed.
    pub fn retire(&self, path: &Path) -> io::Result<PathBuf> {
        let changed = match self.options.when_done {
            WhenDone::Delete => std::fs::remove_file(path).map(|()| path.to_owned())?,
            WhenDone::Mark => {
                let mark = self.mark(path);
                mark.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&mark, ""))?;
                mark
            }
            WhenDone::Rename => {
                // A name that is used a second time must not cost the first file.
                let names = (0..u64::MAX).map(|number| {
                    let mut name = path.as_os_str().to_owned();
                    name.push(if number == 0 { self.suffix.clone() } else { format!(".{number}{}", self.suffix) });
                    PathBuf::from(name)
                });
                let free = names.into_iter().find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
                std::fs::rename(path, &free).map(|()| free)?
            }
        };
        Ok(changed.parent().unwrap_or(&self.dir).to_owned())
    }
}
