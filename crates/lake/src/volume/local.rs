use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use millrace_log::fs::{File, Fs, Open, if_exists};
use millrace_runtime::stage::Failure;

use super::{Created, Record, Settled, Upload, Volume, VolumeKind};

pub struct Local(pub Arc<dyn Fs>);

impl Upload for Box<dyn File> {
    fn append(&mut self, bytes: Vec<u8>) -> Result<(), Failure> {
        Ok((**self).append(&bytes).and_then(|()| self.sync())?)
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl Local {
    pub(super) fn create_at(&self, path: &Path) -> Result<Created, Failure> {
        match self.0.ensure_dir(folder(path)) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(Created::Never(error.to_string())),
            made => made?,
        }
        if if_exists(self.0.stat(path))?.is_some() {
            return Ok(Created::Taken);
        }
        // Another sink may have come between.
        let file = self.0.open(path, Open::Append)?;
        if !file.try_lock() {
            return Ok(Created::Taken);
        }
        self.0.sync_dir(folder(path))?;
        Ok(Created::File(Box::new(file)))
    }

    /// Cuts a file to its committed length. `None` if it is gone, or was removed for holding nothing of ours.
    pub(super) fn cut(&self, path: &Path, len: Option<u64>) -> Result<Option<Settled>, Failure> {
        let found = match self.0.stat(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            stat => stat?.len,
        };
        match len {
            None if found > 0 => Ok(None),
            None | Some(0) => Ok(self.0.remove(path).map(|()| None)?),
            Some(len) if found < len => Ok(Some(Settled::Short(len - found))),
            Some(len) => {
                let file = self.0.open(path, Open::Write)?;
                Ok(file.set_len(len).and_then(|()| file.sync()).map(|()| Some(Settled::Done))?)
            }
        }
    }
}

impl Volume for Local {
    fn kind(&self) -> VolumeKind {
        VolumeKind::Local
    }

    fn create(&self, record: &Record) -> Result<Created, Failure> {
        self.create_at(record.open.as_ref())
    }

    fn finish(&self, record: &Record) -> Result<(), Failure> {
        let is_free = |name: &String| *name == record.open || self.0.stat(name.as_ref()).is_err();
        let name = (0..).map(|taken| record.name(taken)).find(is_free).unwrap_or_default();
        if_exists(self.0.rename(record.open.as_ref(), name.as_ref()))?;
        if_exists(self.0.sync_dir(folder(name.as_ref())))?;
        Ok(())
    }

    fn settle(&self, record: &Record) -> Result<Settled, Failure> {
        let cut = self.cut(record.open.as_ref(), record.len)?;
        cut.map_or(Ok(Settled::Done), |settled| self.finish(record).map(|()| settled))
    }
}
