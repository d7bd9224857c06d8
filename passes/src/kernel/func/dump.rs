//! Writes what a body compiles to into a folder, with a report on its loops.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use melior::ir::Location;

use crate::{Options, site};

/// All that the compiler has shown of its work.
#[derive(Default)]
pub struct Dump {
    /// Each file's extension and content.
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// Each remark, with its op's index among the extract's locations.
    pub remarks: Vec<(Option<usize>, String)>,
}

/// How a remark begins, and how those begin that hide it. One op becomes many loops, for its tiles and its
/// edges, and what counts is what happened to the main one.
const HIDDEN: [(&str, &[&str]); 5] = [
    ("not tiled", &["vectorised, with tiles", "reduces"]),
    ("not vectorised", &["vectorised", "reduces", "done by"]),
    ("unrolled", &["vectorised", "reduces", "done by"]),
    ("runs on one thread", &["shared"]),
    ("neither tiled nor fused", &["fused", "runs in tiles"]),
];

pub fn folder(options: &Options) -> Option<PathBuf> {
    let variable = || env::var_os("HLOLINK_KERNEL_DUMP").filter(|folder| !folder.is_empty());
    options.dump.as_ref().map(PathBuf::from).or_else(|| variable().map(PathBuf::from))
}

impl Dump {
    /// `title` and `body` tell this body and its call from all others. The error reads well after "op".
    pub fn write(
        mut self,
        folder: &Path,
        kernel: &str,
        title: &str,
        body: &[u8],
        locations: &[Location<'_>],
    ) -> Result<(), String> {
        let report = format!("{title}\n{}", self.report(locations));
        self.files.push(("txt", report.into()));
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
        let stem: String = kernel.chars().map(plain).take(100).collect();
        let digest = hlolink_contract::digest(&[title.as_bytes(), body].concat());
        let write = || {
            fs::create_dir_all(folder)?;
            self.files.iter().try_for_each(|(extension, content)| {
                fs::write(folder.join(format!("{stem}-{}.{extension}", &digest[..8])), content)
            })
        };
        write().map_err(|why| format!("cannot be dumped into '{}': {why}", folder.display()))
    }

    /// By source line, and for each in the order of the compiler's steps. Copies of a loop count once.
    fn report(&self, locations: &[Location<'_>]) -> String {
        let mut by_place: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (origin, remark) in &self.remarks {
            let Some(&location) = origin.and_then(|origin| locations.get(origin)) else { continue };
            if let Some(position) = site::position(location) {
                let remarks = by_place.entry((position, site::site(location))).or_default();
                if !remarks.contains(&&remark[..]) {
                    remarks.push(remark);
                }
            }
        }
        let mut report = String::new();
        for ((_, site), remarks) in by_place {
            let has = |start: &&str| remarks.iter().any(|remark| remark.starts_with(start));
            let is_hidden = |remark: &str| {
                HIDDEN.iter().any(|(start, by)| remark.starts_with(start) && by.iter().any(has))
            };
            for remark in remarks.iter().filter(|remark| !is_hidden(remark)) {
                _ = writeln!(report, "{site}: {remark}");
            }
        }
        report
    }
}
