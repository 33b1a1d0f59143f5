//! Finds the files that a path or glob names, and opens them as streams of UTF-8.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::TempPath;

use super::{Format, ReadOptions};
use crate::error::{Context, Result, bail, invalid};
use crate::job::{Metered, Progress};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Plain,
    Gzip,
    Deflate,
    Zstd,
    Bzip2,
    Xz,
}

impl Codec {
    /// The codec that a suffix or a `compress_type` names; `None` if it names no codec.
    pub fn named(name: &str) -> Result<Option<Self>> {
        Ok(Some(match name.to_ascii_lowercase().as_str() {
            "plain" | "none" => Self::Plain,
            "gz" | "gzip" => Self::Gzip,
            "deflate" => Self::Deflate,
            "zst" | "zstd" => Self::Zstd,
            "bz2" | "bzip2" => Self::Bzip2,
            "xz" => Self::Xz,
            "lz4" | "lz4_block" | "lzo" | "lzop" | "snappy" | "snappy_block" | "sz" | "zip" | "7z" | "br" => {
                bail!("the codec {name} is not built; use gzip, zstd, bzip2 or xz, or unpack the file first")
            }
            _ => return Ok(None),
        }))
    }

    /// The codec of a file's last suffix, and the suffix that names its format.
    pub fn of_file(name: &str) -> Result<(Self, &str)> {
        fn split(name: &str) -> (&str, &str) {
            name.rsplit_once('.').filter(|(_, suffix)| !suffix.contains('/')).unwrap_or((name, ""))
        }
        let (stem, suffix) = split(name);
        Ok(Self::named(suffix)?.map_or((Self::Plain, suffix), |codec| (codec, split(stem).1)))
    }

    fn decoder(self, file: Metered<File>) -> io::Result<Box<dyn Read + Send>> {
        let buffered = |file| BufReader::with_capacity(1 << 16, file);
        Ok(match self {
            Self::Plain => Box::new(file),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(file))),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(buffered(file))),
            Self::Zstd => Box::new(zstd::Decoder::new(file)?),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(file))),
            Self::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(buffered(file))),
        })
    }

    /// Compresses what `write` writes into `sink`, and ends the stream.
    pub fn encode<T>(
        self,
        sink: &mut File,
        write: impl FnOnce(&mut (dyn Write + Send)) -> Result<T>,
    ) -> Result<T> {
        macro_rules! through {
            ($encoder:expr) => {{
                let mut encoder = $encoder;
                let value = write(&mut encoder)?;
                encoder.finish()?;
                Ok(value)
            }};
        }
        match self {
            Self::Plain => write(sink),
            Self::Gzip => through!(flate2::write::GzEncoder::new(sink, flate2::Compression::default())),
            Self::Deflate => through!(flate2::write::ZlibEncoder::new(sink, flate2::Compression::default())),
            Self::Zstd => through!(zstd::Encoder::new(sink, 0)?),
            Self::Bzip2 => through!(bzip2::write::BzEncoder::new(sink, bzip2::Compression::default())),
            Self::Xz => through!(liblzma::write::XzEncoder::new(sink, 3)),
        }
    }
}

/// One file to read. It can be read more than once.
#[derive(Clone, Debug)]
pub struct Input {
    /// What messages call it.
    pub name: Arc<str>,
    pub path: PathBuf,
    pub size: u64,
    /// Keeps alive the copy of a stream.
    _spooled: Option<Arc<TempPath>>,
}

impl Input {
    /// The file at `pattern` or, if there is none, those that it matches as a glob, in order.
    pub fn expand(pattern: &str) -> Result<Vec<Self>> {
        if let Some((scheme, _)) = pattern.split_once("://") {
            bail!("cannot read '{pattern}': {scheme}:// files are not built yet; use a local path");
        }
        if Path::new(pattern).exists() || !pattern.contains(['*', '?', '[']) {
            return Ok(vec![Self::file(Path::new(pattern))?]);
        }
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut inputs = Vec::new();
        for path in glob::glob_with(pattern, options)
            .map_err(|cause| invalid!("'{pattern}' is not a glob: {}", cause.msg))?
        {
            let path = path.map_err(|cause| invalid!("cannot search for '{pattern}': {cause}"))?;
            if !path.is_dir() {
                inputs.push(Self::file(&path)?);
            }
        }
        if inputs.is_empty() {
            bail!("no file matches '{pattern}'; a relative path starts at the current folder");
        }
        Ok(inputs)
    }

    pub fn file(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let metadata = path.metadata().map_err(|cause| invalid!("cannot read '{name}': {cause}"))?;
        if metadata.is_dir() {
            bail!("'{name}' is a folder; name its files with a glob, or a Delta table as delta.`{name}`");
        }
        if !metadata.is_file() {
            return Self::spool(&name, File::open(path).context(|| format!("cannot read '{name}'"))?);
        }
        Ok(Self { name: name.into(), path: std::path::absolute(path)?, size: metadata.len(), _spooled: None })
    }

    /// Copies a stream to a temporary file.
    pub fn spool(name: &str, mut stream: impl Read) -> Result<Self> {
        let mut copy = || -> io::Result<_> {
            let mut file = tempfile::NamedTempFile::new()?;
            Ok((io::copy(&mut stream, &mut file)?, file.into_temp_path()))
        };
        let (size, path) = copy().context(|| format!("cannot copy {name} to a temporary file"))?;
        Ok(Self { name: name.into(), path: path.to_path_buf(), size, _spooled: Some(Arc::new(path)) })
    }

    /// The format that the options give, or else the file's name.
    pub fn format(&self, options: &ReadOptions) -> Result<Format> {
        if let Some(format) = options.format {
            return Ok(format);
        }
        let (_, suffix) = Codec::of_file(&self.name).context(|| format!("cannot read {}", self.name))?;
        Format::named(suffix).context(|| format!("cannot read {}", self.name))?.ok_or_else(|| {
            invalid!("the name of {} does not tell its format; give the option format = 'csv', 'tsv', 'json' or 'parquet'", self.name)
        })
    }

    pub fn codec(&self, options: &ReadOptions) -> Result<Codec> {
        options.codec.map_or_else(|| Codec::of_file(&self.name).map(|(codec, _)| codec), Ok)
    }

    /// The file's bytes, decompressed.
    pub fn open(&self, options: &ReadOptions, progress: &Arc<Progress>) -> Result<Box<dyn Read + Send>> {
        let codec = self.codec(options)?;
        File::open(&self.path)
            .and_then(|file| codec.decoder(Metered(file, progress.clone())))
            .context(|| format!("cannot read {}", self.name))
    }

    /// The file's text. Bytes that are not valid UTF-8 pass through, to be rejected by row.
    pub fn open_text(&self, options: &ReadOptions, progress: &Arc<Progress>) -> Result<Box<dyn Read + Send>> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(options.encoding).utf8_passthru(true).strip_bom(true).bom_override(true);
        Ok(Box::new(decoder.build(self.open(options, progress)?)))
    }
}
