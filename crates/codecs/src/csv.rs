//! CSV fields, as RFC 4180 quotes them.

/// Quotes the field that was just written at `out[start..]`, if it needs that.
#[inline]
pub fn quote_from(out: &mut Vec<u8>, start: usize) {
    if !out[start..].iter().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        return;
    }
    let field = out.split_off(start);
    out.push(b'"');
    for piece in field.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.ends_with(b"\"").then_some(b'"'));
    }
    out.push(b'"');
}

pub fn write_line<'a>(out: &mut Vec<u8>, fields: impl Iterator<Item = &'a [u8]>) {
    for (index, field) in fields.enumerate() {
        out.extend((index > 0).then_some(b','));
        let start = out.len();
        out.extend_from_slice(field);
        quote_from(out, start);
    }
    out.push(b'\n');
}
