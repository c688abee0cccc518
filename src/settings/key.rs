//! Reads the shared secret, so that a text key is the same however an editor saved it.
//!
//! A binary key is never decoded or rewritten, even if it starts like a byte-order mark.

use std::fs::File;
use std::io::Read;

use selvedge_transports::{Key, note};

const MAX_KEY: usize = 4096;
/// Enough for the longest key in UTF-16, with its line ends.
const MAX_FILE: usize = 4 * MAX_KEY;
const BOM: char = '\u{feff}';
/// DOS's end of file, which `copy` still appends.
const CONTROL_Z: char = '\u{1a}';

pub(super) fn from_text(text: &str) -> Result<Key, String> {
    checked(&secret(text.as_bytes()))
}

pub(super) fn from_file(path: &str) -> Result<Key, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|cause| cause.to_string())?;
    let secret = if bytes.len() > MAX_FILE { bytes } else { secret(&bytes) };
    let key = checked(&secret)?;
    if let Some(doubt) = doubt(&secret) {
        note!(Warn, "the key file {path:?} {doubt}");
    }
    Ok(key)
}

fn checked(secret: &[u8]) -> Result<Key, String> {
    match secret.len() {
        0 => Err("the key is empty".into()),
        1..=MAX_KEY => Ok(Key::new(secret)),
        _ => Err(format!("the key is longer than {MAX_KEY} bytes")),
    }
}

/// Text gives its lines in UTF-8, without blank ones or the white space around each.
fn secret(bytes: &[u8]) -> Vec<u8> {
    let utf8 = || str::from_utf8(bytes).ok().filter(|text| is_text(text)).map(String::from);
    let Some(text) = utf16(bytes).or_else(utf8) else {
        return bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii().into();
    };
    let is_padding = |c: char| c.is_whitespace() || [BOM, CONTROL_Z, '\u{200b}'].contains(&c);
    let lines = text.split(['\r', '\n']).map(|line| line.trim_matches(is_padding));
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n").into()
}

fn is_text(text: &str) -> bool {
    !text.trim_end_matches(CONTROL_Z).contains(|c: char| c.is_control() && !c.is_whitespace())
}

/// Random bytes are often valid UTF-16, but not UTF-16 that is mostly ASCII.
fn utf16(bytes: &[u8]) -> Option<String> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return None,
    };
    let (pairs, []) = rest.as_chunks() else { return None };
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    let ascii = units.iter().filter(|&&unit| unit < 0x80).count();
    String::from_utf16(&units).ok().filter(|text| 2 * ascii >= units.len() && is_text(text))
}

/// Why a secret that is taken as it stands may not be what its author typed.
fn doubt(secret: &[u8]) -> Option<&'static str> {
    if let Some(text) = str::from_utf8(secret).ok().filter(|text| is_text(text)) {
        let is_lookalike = |c| matches!(c, '\u{a0}' | '\u{300}'..='\u{36f}');
        if text.contains(is_lookalike) {
            return Some(
                "has a no-break space or a combining accent, unlike the key as it is typed",
            );
        }
        let has_prose = text.contains('\n') && text.contains([' ', '#']);
        return has_prose.then_some("has several lines, and all are the key; delete any comment");
    }
    // Text in UTF-16 or UTF-32 has NULs between its letters, and in Latin-1 a few high bytes.
    let letters = secret.iter().filter(|&&byte| byte != 0);
    let ascii = letters.clone().filter(|byte| byte.is_ascii_graphic() || **byte == b' ').count();
    let has_mark = matches!(secret, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    (has_mark || 4 * ascii >= 3 * letters.count())
        .then_some("is not UTF-8, so its bytes are the key; if it is text, save it as UTF-8")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_key_loses_only_the_white_space_around_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for start in [&b"\xff\xfe"[..], b"\xfe\xff", b"\x01\r\n \r"] {
            for _ in 0..10_000 {
                let rest = std::iter::repeat_with(|| random.u8(..)).take(16);
                let key: Vec<u8> = start.iter().copied().chain(rest).collect();
                assert_eq!(secret(&key), key.trim_ascii());
            }
        }
    }

    #[test]
    fn what_may_be_a_mistake_is_named() {
        let doubt_of = |bytes: &[u8]| doubt(&secret(bytes)).unwrap_or_default();
        for other_encoding in [&b"Schl\xfcssel\r\n"[..], b"k\0e\0y\0", b"\xff\xfe\xc6\x5b\xa5\x94"]
        {
            assert!(doubt_of(other_encoding).contains("not UTF-8"), "{other_encoding:?}");
        }
        assert!(doubt_of(b"c2VjcmV0\n# for the cluster\n").contains("several lines"));
        assert!(doubt_of("Schlu\u{308}ssel".as_bytes()).contains("combining accent"));
        for sound in [&b"open sesame\n\n"[..], b"c2Vj\r\ncmV0\r\n", b"\x9c\x01k\xe7\x80\x13Q\xff"] {
            assert_eq!(doubt_of(sound), "", "{sound:?}");
        }
    }
}
