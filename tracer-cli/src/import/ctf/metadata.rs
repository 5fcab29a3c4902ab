//! Reads a trace's `metadata` file, which is TSDL or JSON, as plain text or in packets.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::schema::Schema;
use super::{json, tsdl};

/// The metadata of a kernel trace with every event has about 1 MiB.
const MAX_BYTES: u64 = 64 << 20;
const PACKET_MAGIC: u32 = 0x75D1_1D57;
const TSDL_START: &str = "/* CTF";
/// Offsets in a packet's header.
const CONTENT_BITS: usize = 24;
const PACKET_BITS: usize = 28;
const SCHEMES: std::ops::Range<usize> = 32..35;
const MAJOR_VERSION: usize = 35;
const HEADER_BITS: usize = 40;
const VERSION_1_HEADER_BYTES: usize = 37;

/// How the integers of packets are read, if the bytes begin with one.
fn byte_order(bytes: &[u8]) -> Option<fn([u8; 4]) -> u32> {
    let magic = *bytes.first_chunk()?;
    [u32::from_le_bytes, u32::from_be_bytes].into_iter().find(|read| read(magic) == PACKET_MAGIC)
}

pub fn is_metadata(path: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || File::open(path)?.take(8).read_to_end(&mut start);
    // A file that we may not read counts as metadata, so that the user is told why it fails.
    path.is_file()
        && (read().is_err()
            || byte_order(&start).is_some()
            || start.starts_with(TSDL_START.as_bytes())
            || start.starts_with(&[json::SEPARATOR as u8]))
}

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {}", crate::text::bytes(MAX_BYTES));
    Ok(String::from_utf8_lossy(&unpack(bytes)?).into_owned())
}

pub fn unpack(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let Some(integer) = byte_order(&bytes) else { return Ok(bytes) };
    let (mut text, mut rest) = (Vec::new(), &bytes[..]);
    while !rest.is_empty() {
        let size = |offset: usize| Some(integer(*rest.get(offset..)?.first_chunk()?) as usize / 8);
        let content = || {
            byte_order(rest)?;
            let start =
                if *rest.get(MAJOR_VERSION)? < 2 { VERSION_1_HEADER_BYTES } else { size(HEADER_BITS)? };
            let end = size(CONTENT_BITS)?;
            Some((rest.get(start.max(VERSION_1_HEADER_BYTES)..end)?, size(PACKET_BITS)?.max(end)))
        };
        let offset = bytes.len() - rest.len();
        let (content, len) =
            content().with_context(|| format!("its packet at byte {offset} is damaged or cut short"))?;
        ensure!(
            rest[SCHEMES] == [0; 3],
            "it is compressed, encrypted or has checksums, which cannot be read"
        );
        text.extend_from_slice(content);
        rest = rest.get(len..).unwrap_or_default();
    }
    Ok(text)
}

pub fn parse(text: &str) -> Result<Schema> {
    if text.starts_with(json::SEPARATOR) { json::parse(text) } else { tsdl::parse(text) }
}
