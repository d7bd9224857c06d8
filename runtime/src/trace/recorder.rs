//! The process's one trace file, which is made when it is first needed.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use hlolink_trace::{Place, Record, Site, format};

use super::clock;
use super::file::{MappedFile, is_forked};
use crate::error::{Error, Result, report};
use crate::lock::lock;
use crate::mpi;

static RECORDER: OnceLock<Result<Mutex<Recorder>>> = OnceLock::new();

pub struct Recorder {
    /// `None` once it could not grow.
    file: Option<MappedFile>,
    /// The numbers of the sites that are in the file, by their hashes.
    sites: HashMap<u64, u32>,
    has_joined: bool,
    frame: Vec<u8>,
}

/// Makes the file, unless it is made, and notes the rank once that is known. A folder that cannot take the
/// file fails every call.
pub fn open(folder: &Path) -> Result<()> {
    let opened = RECORDER.get_or_init(|| Recorder::new(folder).map(Mutex::new));
    opened.as_ref().map_err(Clone::clone)?;
    with(Recorder::note_job);
    Ok(())
}

/// Runs `body` if this process has a file.
pub fn with(body: impl FnOnce(&mut Recorder)) {
    // Before the lock, which a thread that was not copied may hold.
    if is_forked() {
        return;
    }
    if let Some(Ok(recorder)) = RECORDER.get() {
        body(&mut lock(recorder));
    }
}

impl Recorder {
    fn new(folder: &Path) -> Result<Self> {
        let origin = clock::origin();
        let prefix = format!("{}-{}-", origin.host.replace('/', "_"), origin.pid);
        let mut contents = format::header();
        format::append(&Record::Origin(origin), &mut contents);
        let file = MappedFile::create(folder, &prefix, &contents).map_err(|error| {
            Error::Unavailable(format!(
                "HLOLINK_TRACE is '{}', but no trace can be written in such a folder: {error}",
                folder.display()
            ))
        })?;
        Ok(Self { file: Some(file), sites: HashMap::new(), has_joined: false, frame: Vec::new() })
    }

    /// A program is worth more than its trace, so a file that cannot grow only ends.
    pub fn write(&mut self, record: &Record) {
        let Some(file) = &mut self.file else { return };
        self.frame.clear();
        format::append(record, &mut self.frame);
        if let Err(error) = file.append(&self.frame) {
            report(&format!(
                "hlolink: {}the trace ends here, and the program goes on: cannot write '{}': {error}",
                mpi::rank_prefix(),
                file.path.display()
            ));
            self.stop();
        }
    }

    /// The number of the site with this hash, which is written first if it is new.
    pub fn site(&mut self, hash: u64, describe: impl FnOnce() -> Site) -> u32 {
        if let Some(&number) = self.sites.get(&hash) {
            return number;
        }
        let number = self.sites.len() as u32;
        self.sites.insert(hash, number);
        self.write(&Record::Site(describe()));
        number
    }

    /// A process may run kernels long before it joins a job, or never join one.
    pub fn note_job(&mut self) {
        if !self.has_joined
            && let Some(job) = mpi::started_job()
        {
            self.has_joined = true;
            self.write(&Record::Joined(Place { rank: job.rank as u32, size: job.size as u32 }));
        }
    }

    fn stop(&mut self) {
        if let Some(file) = self.file.take() {
            let mut last = Vec::new();
            format::append(&Record::Stopped, &mut last);
            file.close_with(&last);
        }
    }
}
