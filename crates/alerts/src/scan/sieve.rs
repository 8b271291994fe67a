//! Finding the places in a batch where a keyword may be.

use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::{AhoCorasick, Anchored, BuildError, Input, MatchKind};

use super::grams::Grams;
use super::keywords::{TABLE_BYTES_MAX, build};

/// Fewer keywords are found faster with vector instructions.
const MANY: usize = 48;
/// Each step of an automaton waits for the one before, so several stretches of text are walked side by side.
const LANES: usize = 8;

pub enum Sieve {
    Whole(AhoCorasick),
    Lanes(Box<DFA>),
    Sampled(Box<DFA>, Grams),
}

/// A sieve at work on some bytes.
pub enum Sifting<'a> {
    Whole(&'a AhoCorasick, &'a [u8]),
    /// A bit for each byte, set where a keyword ends.
    Marks(Vec<u64>),
}

fn mark_ends(table: &DFA, bytes: &[u8]) -> Vec<u64> {
    let Ok(start) = table.start_state(Anchored::No) else { return vec![u64::MAX; bytes.len().div_ceil(64)] };
    let mut marks = vec![0; bytes.len().div_ceil(64)];
    // Each lane runs on into the next for as long as the longest keyword.
    let stride = bytes.len().saturating_sub(table.max_pattern_len()) / LANES;
    let length = if stride == 0 { 0 } else { stride + table.max_pattern_len() };
    let (lanes, mut states) =
        (std::array::from_fn::<_, LANES, _>(|lane| &bytes[lane * stride..][..length]), [start; LANES]);
    let mut step = |state: &mut _, byte: u8, at: usize| {
        *state = table.next_state(Anchored::No, *state, byte);
        if table.is_special(*state) && table.is_match(*state) {
            marks[at / 64] |= 1 << (at % 64);
        }
    };
    for at in 0..length {
        for (lane, (state, own)) in states.iter_mut().zip(lanes).enumerate() {
            step(state, own[at], lane * stride + at);
        }
    }
    for (at, byte) in bytes.iter().enumerate().skip((LANES - 1) * stride + length) {
        step(&mut states[LANES - 1], *byte, at);
    }
    marks
}

/// Walks only where a keyword may begin, and no byte twice.
fn mark_ends_near(table: &DFA, grams: &Grams, bytes: &[u8]) -> Vec<u64> {
    let Ok(start) = table.start_state(Anchored::No) else { return vec![u64::MAX; bytes.len().div_ceil(64)] };
    let (mut marks, mut at) = (vec![0; bytes.len().div_ceil(64)], 0);
    grams.suspects(bytes, |beginnings| {
        let mut state = start;
        at = at.max(beginnings.start);
        while at < bytes.len() && (at < beginnings.end || state != start) {
            state = table.next_state(Anchored::No, state, bytes[at]);
            if table.is_special(state) && table.is_match(state) {
                marks[at / 64] |= 1 << (at % 64);
            }
            at += 1;
        }
    });
    marks
}

impl Sieve {
    pub fn new(keywords: &[&str], is_blind: bool) -> Result<Self, BuildError> {
        if keywords.len() < MANY || keywords.iter().map(|text| text.len()).sum::<usize>() > TABLE_BYTES_MAX {
            return build(keywords.iter().copied(), MatchKind::LeftmostFirst, is_blind).map(Self::Whole);
        }
        let table = DFA::builder().ascii_case_insensitive(is_blind).prefilter(false).build(keywords)?.into();
        Ok(match Grams::new(keywords, is_blind) {
            Some(grams) => Self::Sampled(table, grams),
            None => Self::Lanes(table),
        })
    }

    pub fn sift<'a>(&'a self, bytes: &'a [u8]) -> Sifting<'a> {
        match self {
            Self::Whole(finder) => Sifting::Whole(finder, bytes),
            Self::Lanes(table) => Sifting::Marks(mark_ends(table, bytes)),
            Self::Sampled(table, grams) => Sifting::Marks(mark_ends_near(table, grams, bytes)),
        }
    }
}

impl Sifting<'_> {
    /// A place in a keyword, from `from` on. No keyword lies wholly between the two.
    pub fn next(&self, from: usize) -> Option<usize> {
        match self {
            Self::Whole(finder, bytes) => Some(finder.find(Input::new(bytes).range(from..).earliest(true))?.start()),
            Self::Marks(marks) => marks.iter().enumerate().skip(from / 64).find_map(|(word, bits)| {
                let bits = if word == from / 64 { bits & (u64::MAX << (from % 64)) } else { *bits };
                (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
            }),
        }
    }
}

#[test]
fn each_keyword_is_found_wherever_it_lies() {
    let mut rng = fastrand::Rng::with_seed(7);
    for (shortest, is_blind) in (3..14).flat_map(|shortest| [(shortest, false), (shortest, true)]) {
        let mut text = |length: usize| (0..length).map(|_| rng.choice(['a', 'b', 'B', 'c']).unwrap()).collect();
        let keywords: Vec<String> = (0..MANY).map(|at| text(shortest + at % 9)).collect();
        let sieve = Sieve::new(&keywords.iter().map(String::as_str).collect::<Vec<_>>(), is_blind).unwrap();
        let fold = |text: &String| if is_blind { text.to_lowercase() } else { text.clone() };
        let folded: Vec<_> = keywords.iter().map(fold).collect();
        for at in 0..100 {
            let text = text(at) + &keywords[at % MANY] + &"-".repeat(at % 13) + &keywords[at / 3] + &text(at % 3);
            let (sifting, text) = (sieve.sift(text.as_bytes()), fold(&text));
            let found: Vec<_> = std::iter::successors(sifting.next(0), |at| sifting.next(at + 1)).collect();
            let ends = (0..text.len()).filter(|at| folded.iter().any(|keyword| text[..=*at].ends_with(keyword)));
            assert_eq!(found, ends.collect::<Vec<_>>(), "{text}");
        }
    }
}
