//! A temporary copy of input, which a reader can open by a path.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use tempfile::{NamedTempFile, TempPath};

/// Lasts until it is dropped.
#[derive(Debug)]
pub struct TemporaryCopy {
    pub file: File,
    pub path: PathBuf,
    _name: Option<TempPath>,
}

impl TemporaryCopy {
    /// Linux has a path for every open file. So there the copy needs no name, and ends with the process
    /// even if that is killed.
    pub fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let open_files = std::path::Path::new("/proc/self/fd")
            && open_files.is_dir()
        {
            let file = tempfile::tempfile()?;
            let path = open_files.join(std::os::fd::AsRawFd::as_raw_fd(&file).to_string());
            return Ok(Self { file, path, _name: None });
        }
        let (file, name) = NamedTempFile::new()?.into_parts();
        Ok(Self { file, path: name.to_path_buf(), _name: Some(name) })
    }
}
