//! Ruling out most of a text by a few bytes here and there.
//!
//! If the text is sampled every `stride` bytes, then among any `stride` neighbouring pieces of a keyword in it, one is
//! a sample. A Bloom filter says whether a sample is such a piece.

use std::ops::Range;

/// Shorter pieces are too common in any text.
const GRAM_MIN: usize = 5;
const GRAM_MAX: usize = size_of::<u64>();
const STRIDE_MAX: usize = 4;
/// The pieces come from a keyword's middle, where two words often meet, but from no further in than this.
const DEPTH_MAX: usize = 8;
/// The filter has 2 to this power of words, and fits a core's first cache.
const BITS: u32 = 11;
/// Makes both cases of a letter the same.
const CASE: u64 = u64::from_le_bytes([0x20; GRAM_MAX]);

pub struct Grams {
    filter: Box<[u64; 1 << BITS]>,
    /// Selects the bits of a sample that count.
    mask: u64,
    stride: usize,
}

/// A word of the filter, and two bits in it.
fn place(sample: [u8; GRAM_MAX], mask: u64) -> (usize, u64) {
    let hash = (u64::from_le_bytes(sample) & mask).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> (64 - BITS)) as usize, 1 << (hash >> 47 & 63) | 1 << (hash >> 41 & 63))
}

impl Grams {
    /// `None` if a keyword is too short.
    pub fn new(keywords: &[&str], is_blind: bool) -> Option<Self> {
        let shortest = keywords.iter().map(|keyword| keyword.len()).min().filter(|len| *len >= GRAM_MIN)?;
        let length = (shortest + 1 - STRIDE_MAX).clamp(GRAM_MIN, GRAM_MAX);
        let mask = u64::MAX >> (8 * (GRAM_MAX - length)) & if is_blind { !CASE } else { u64::MAX };
        let (mut filter, stride) = (Box::new([0; _]), (shortest - length + 1).min(STRIDE_MAX));
        for keyword in keywords {
            let depth = ((keyword.len() + 1 - length - stride) / 2).min(DEPTH_MAX);
            for gram in keyword.as_bytes().windows(length).skip(depth).take(stride) {
                let mut sample = [0; GRAM_MAX];
                sample[..length].copy_from_slice(gram);
                let (word, bits) = place(sample, mask);
                filter[word] |= bits;
            }
        }
        Some(Self { filter, mask, stride })
    }

    /// The first sample from `at` on that may be a piece of a keyword, or that the text is too short for.
    #[inline(never)]
    fn next(&self, text: &[u8], mut at: usize) -> usize {
        while let Some(sample) = text.get(at..).and_then(<[u8]>::first_chunk) {
            let (word, bits) = place(*sample, self.mask);
            if self.filter[word] & bits == bits {
                break;
            }
            at += self.stride;
        }
        at
    }

    /// Calls `each`, in order, with ranges that between them hold the beginning of every keyword in the text.
    pub fn suspects(&self, text: &[u8], mut each: impl FnMut(Range<usize>)) {
        let mut at = 0;
        while at < text.len() {
            at = self.next(text, at);
            each((at + 1).saturating_sub(self.stride + DEPTH_MAX)..at + 1);
            at += self.stride;
        }
    }
}
