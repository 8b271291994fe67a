//! Masks on a table's columns, and what a tenant is granted of a table. It does no I/O.
//!
//! All of it fails closed. A mask that does not fit its table is an error for all rows, a mask that fails on a value
//! withholds the row, and no error holds a value.

mod grant;
mod hash;
mod mask;
mod masker;
mod options;

pub use grant::{Grant, Granted};
pub use masker::{Masker, Masks, Withheld};
pub use options::MaskMap;

#[cfg(test)]
mod tests;
