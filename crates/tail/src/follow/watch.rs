//! Hints from the system about which files have changed. Scanning stays the truth: hints can be dropped, and do not
//! cross a network file system.

use std::collections::BTreeSet;
use std::path::PathBuf;

#[derive(Default)]
pub struct Hints {
    pub paths: BTreeSet<PathBuf>,
    /// Names have come or gone, or hints were lost.
    pub names_changed: bool,
}

#[cfg(target_os = "linux")]
pub use linux::Watcher;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::Hints;

    /// The kernel's own queue is no longer by default.
    const EVENTS_MAX: usize = 16_384;

    /// Read at each tick rather than waited on, so the kernel merges a burst of writes into one event.
    pub struct Watcher {
        inotify: Option<OwnedFd>,
        folders: HashMap<i32, PathBuf>,
    }

    impl Watcher {
        pub fn new(wanted: bool) -> Self {
            let inotify = wanted.then(|| inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()).flatten();
            Self { inotify, folders: HashMap::new() }
        }

        pub fn watch(&mut self, folder: &Path) {
            let flags =
                WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
            if let Some(Ok(watch)) = self.inotify.as_ref().map(|inotify| inotify::add_watch(inotify, folder, flags)) {
                self.folders.insert(watch, folder.to_owned());
            }
        }

        pub fn hints(&mut self) -> Hints {
            let mut hints = Hints::default();
            let Some(inotify) = &self.inotify else { return hints };
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            for _ in 0..EVENTS_MAX {
                let Ok(event) = reader.next() else { return hints };
                hints.names_changed |= !event.events().contains(ReadFlags::MODIFY);
                if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                }
                let path = self.folders.get(&event.wd()).zip(event.file_name());
                hints.paths.extend(path.map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes()))));
            }
            Hints { names_changed: true, ..hints }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Watcher;

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub fn new(_: bool) -> Self {
        Self
    }

    pub fn watch(&mut self, _: &std::path::Path) {}

    pub fn hints(&mut self) -> Hints {
        Hints::default()
    }
}
