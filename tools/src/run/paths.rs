//! Puts a rank's number into a path.

#![forbid(unsafe_code)]

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub fn expand(pattern: &Path, rank: i32) -> PathBuf {
    let mut path = Vec::new();
    for chunk in pattern.as_os_str().as_bytes().utf8_chunks() {
        path.extend(chunk.valid().replace("{rank}", &rank.to_string()).bytes());
        path.extend(chunk.invalid());
    }
    OsString::from_vec(path).into()
}
