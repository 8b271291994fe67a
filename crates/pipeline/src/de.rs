//! Serde over a [`Node`], with errors that keep their place.

use std::fmt;

use millrace_model::options::suggest;
use serde::de::{self, DeserializeSeed, Visitor};
use serde::forward_to_deserialize_any;

use crate::Problem;
use crate::node::{Kind, Node, Place};

#[derive(Debug)]
pub struct Error {
    problem: Box<Problem>,
    /// The required key that was missing, if that is what is wrong.
    pub missing: Option<&'static str>,
}

impl Error {
    /// The innermost node that an error passes through is its place.
    fn at(mut self, node: &Node) -> Self {
        if self.problem.place == Place::default() {
            *self.problem = self.problem.clone().about(node);
        }
        self
    }

    pub fn into_problem(self) -> Problem {
        *self.problem
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self { problem: Box::new(problem), missing: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem.message)
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Problem::at(Place::default(), message.to_string()).into()
    }

    fn invalid_type(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        let found = match found {
            de::Unexpected::Str(text) => format!("`{text}`"),
            de::Unexpected::Seq => "a list".to_owned(),
            de::Unexpected::Map => "a map".to_owned(),
            de::Unexpected::Unit => "nothing".to_owned(),
            other => other.to_string(),
        };
        let expected = match expected.to_string() {
            name if name.starts_with("struct ") => "a map of options".to_owned(),
            name => name.replace("a sequence", "a list").replace("a string", "text").replace("path string", "a path"),
        };
        let quote =
            (found == "a map" && expected == "text").then(|| "put quotes around text that starts with `{`".to_owned());
        Problem { help: quote, ..Problem::at(Place::default(), format!("expected {expected}, found {found}")) }.into()
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Problem::at(Place::default(), format!("`{name}` is not known here"))
            .help(suggest(name, known.iter().copied()))
            .into()
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Problem::unknown_key(Place::default(), key, known.iter().copied()).into()
    }

    fn missing_field(key: &'static str) -> Self {
        Self { missing: Some(key), ..Self::custom(format!("`{key}` is missing")) }
    }
}

impl Node {
    fn parse<T: std::str::FromStr>(&self, what: &str) -> Result<T, Error> {
        self.text()
            .parse()
            .map_err(|_| <Error as de::Error>::custom(format!("expected {what}, found {}", self.describe())))
    }
}

macro_rules! numbers {
    ($($method:ident $visit:ident $what:literal,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.parse($what).and_then(|number| visitor.$visit(number)).map_err(|error: Error| error.at(self))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.kind {
            Kind::Null => visitor.visit_unit(),
            Kind::Scalar(text) => visitor.visit_str(text),
            Kind::List(items) => visitor.visit_seq(Items(items.iter())),
            Kind::Map(pairs) => visitor.visit_map(Pairs::new(pairs.iter())),
        }
        .map_err(|error: Error| error.at(self))
    }

    numbers! {
        deserialize_u16 visit_u16 "a whole number up to 65535",
        deserialize_u32 visit_u32 "a whole number that is not negative",
        deserialize_u64 visit_u64 "a whole number that is not negative",
        deserialize_i32 visit_i32 "a whole number",
        deserialize_i64 visit_i64 "a whole number",
        deserialize_f64 visit_f64 "a number",
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &*self.text().to_lowercase() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => {
                Err(<Error as de::Error>::custom(format!("expected `true` or `false`, found {}", self.describe()))
                    .at(self))
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.kind, Kind::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match &self.kind {
            Kind::Null => visitor.visit_map(Pairs::new([].iter())).map_err(|error| error.at(self)),
            // Serde would fill the fields from a list, by position.
            Kind::List(_) => Err(<Error as de::Error>::invalid_type(de::Unexpected::Seq, &visitor).at(self)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        let nothing = Node::new(Kind::Null, self.place);
        match &self.kind {
            Kind::Scalar(_) => visitor.visit_enum(Variant(self, &nothing)),
            Kind::Map(pairs) if pairs.len() == 1 => visitor.visit_enum(Variant(&pairs[0].0, &pairs[0].1)),
            Kind::Map(pairs) if pairs.len() > 1 => {
                let (first, second) = (pairs[0].0.text(), pairs[1].0.text());
                let help = format!("indent `{second}` further if it is an option of `{first}`, or start it with `- ` if it is the next item");
                Err(Problem::at(pairs[1].0.place, format!("`{second}` stands beside `{first}`, where only one key belongs")).help(help).into())
            }
            _ => Err(de::Error::custom(format!("expected a name, found {}", self.describe()))),
        }
        .map_err(|error: Error| error.at(self))
    }

    forward_to_deserialize_any! {
        i8 i16 i128 u8 u128 f32 char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// Reads a node, and places an error that a type raises after it has read its text.
pub fn read<'de, S: DeserializeSeed<'de>>(seed: S, node: &Node) -> Result<S::Value, Error> {
    seed.deserialize(node).map_err(|error| Error { missing: None, ..error.at(node) })
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.0.next().map(|item| read(seed, item)).transpose()
    }
}

pub struct Pairs<'a, I> {
    pairs: I,
    value: Option<&'a Node>,
}

impl<I> Pairs<'_, I> {
    pub fn new(pairs: I) -> Self {
        Self { pairs, value: None }
    }
}

impl<'de, 'a, I: Iterator<Item = &'a (Node, Node)>> de::MapAccess<'de> for Pairs<'a, I> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some((key, value)) = self.pairs.next() else { return Ok(None) };
        self.value = Some(value);
        read(seed, key).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        read(seed, self.value.take().ok_or_else(|| <Error as de::Error>::custom("a value is missing"))?)
    }
}

/// A variant's name, and what it holds.
struct Variant<'a>(&'a Node, &'a Node);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((read(seed, self.0)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        read(std::marker::PhantomData::<()>, self.1)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        read(seed, self.1)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_any(self.1, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_struct(self.1, "", fields, visitor)
    }
}
