//! An event as Flume writes it: in Avro's binary form, and as text.

use millrace_model::{Event, varint};

/// Writes the record of `headers`, a map, and `body`.
#[inline]
pub fn write_avro(out: &mut Vec<u8>, event: &Event<'_>) {
    if let count @ 1.. = event.headers().count() {
        varint::push(out, count as i64);
        for (name, value) in event.headers() {
            varint::push_bytes(out, name.as_bytes());
            varint::push_bytes(out, value.as_bytes());
        }
    }
    out.push(0);
    varint::push_bytes(out, event.body);
}

/// Reads just one such record. Returns its body, and adds its headers to `headers`.
pub fn read_avro<'a>(mut bytes: &'a [u8], headers: &mut Vec<(&'a str, &'a str)>) -> Option<&'a [u8]> {
    let rest = &mut bytes;
    while let Some(count) = Some(varint::take(rest)?).filter(|count| *count != 0) {
        // A negative count is followed by the size of its block.
        if count < 0 {
            varint::take(rest)?;
        }
        for _ in 0..count.unsigned_abs() {
            let mut text = || str::from_utf8(varint::take_bytes(rest)??).ok();
            headers.push((text()?, text()?));
        }
    }
    varint::take_bytes(rest)?.filter(|_| rest.is_empty())
}

/// Writes `{a=b, c=d}`, in the order of a Java `HashMap`, which people's scripts have come to rely on.
pub fn write_headers(out: &mut Vec<u8>, event: &Event<'_>) {
    let mut headers: Vec<_> = event.headers().collect();
    let buckets = (headers.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    headers.sort_by_cached_key(|(name, _)| {
        let hash = name.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash ^ hash >> 16) % buckets
    });
    out.push(b'{');
    for (index, (name, value)) in headers.into_iter().enumerate() {
        out.extend([if index > 0 { ", " } else { "" }, name, "=", value].into_iter().flat_map(str::bytes));
    }
    out.push(b'}');
}
