//! Measures what a workbook's zip archive unpacks to, before it is parsed.
//!
//! The sizes that an archive declares can be false, so each part is really inflated, and thrown away.

use std::io::Read;

use flate2::bufread::DeflateDecoder;
use memchr::memmem;

use crate::error::{Result, bail};
use crate::ingest::text::MAX_RECORD_BYTES;
use crate::job::Job;

/// The largest workbook, which is held whole.
pub const MAX_PACKED_BYTES: usize = 256 << 20;

const MAX_UNPACKED_BYTES: usize = 2 << 30;

/// For the shared strings and the styles, which are held unpacked.
const MAX_HELD_BYTES: usize = 512 << 20;

/// Starts the header of each part. That has the length of the part's name at byte 26, and the length
/// of its extra fields at byte 28. Those two follow from byte 30, and then the data.
const PART_SIGNATURE: &[u8] = b"PK\x03\x04";

pub fn check_size(archive: &[u8], job: &Job) -> Result<()> {
    if archive.len() > MAX_PACKED_BYTES {
        bail!("it is larger than the limit of {} MB for a workbook; save it as CSV", MAX_PACKED_BYTES >> 20);
    }
    let max_held = MAX_HELD_BYTES.min(job.budget.memory.limit() / 4);
    let mut buffer = vec![0; 1 << 16];
    let mut total = 0;
    for (name, data) in memmem::find_iter(archive, PART_SIGNATURE).filter_map(|at| part_at(&archive[at..])) {
        let name = String::from_utf8_lossy(name).to_lowercase();
        let is_held = !name.contains("worksheets/") && !name.contains("pivotcache");
        let is_xml = name.ends_with(".xml") || name.ends_with(".rels");
        let mut decoder = DeflateDecoder::new(data);
        let mut since_tag = 0;
        // What does not inflate is stored as it is, or is damage that the parser will report.
        while let Ok(count @ 1..) = decoder.read(&mut buffer) {
            job.check()?;
            total += count;
            since_tag = memchr::memrchr(b'<', &buffer[..count]).map_or(since_tag + count, |at| count - at);
            if total > MAX_UNPACKED_BYTES {
                bail!("it unpacks to more than the limit of {} GB; save it as CSV", MAX_UNPACKED_BYTES >> 30);
            }
            if is_xml && since_tag > MAX_RECORD_BYTES {
                bail!("it has a text that unpacks to more than the limit of {} MB", MAX_RECORD_BYTES >> 20);
            }
            if is_xml && is_held && decoder.total_out() > max_held as u64 {
                bail!(
                    "its shared text unpacks to more than the limit of {} MB, which is at most a quarter of --memory-limit; save it as CSV",
                    max_held >> 20
                );
            }
        }
    }
    Ok(())
}

/// The name of the part whose header starts `bytes`, and all that follows the header.
fn part_at(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length_at = |at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let (name, rest) = bytes.get(30..)?.split_at_checked(length_at(26)?)?;
    Some((name, rest.get(length_at(28)?..)?))
}
