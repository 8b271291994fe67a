//! Rules: chains of steps that turn a line into rows of typed columns. Pure, and compiled once.
//!
//! While a line is worked on, a row is a list of pieces of text, each with an optional name. Most point into the
//! line itself; what a step has to build lives in an arena that is emptied for the next line. At compile time a
//! `Shape` follows what each step does to the row, so that a column that cannot exist is an error in the
//! configuration and not a null at night.

mod columns;
mod condition;
mod dialect;
mod output;
mod regex;
mod replacement;
mod row;
mod shape;
mod steps;
mod table;

pub use condition::{Condition, Conditions, FieldTest, LineTest};
pub use regex::{Matcher, Regex, quote};
pub use replacement::Replacement;
pub use row::{Cell, Scratch};
pub use steps::Step;
pub use table::{Outcome, Rules, RulesConfig, StepResult, Trace, Worker};
