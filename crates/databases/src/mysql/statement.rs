//! What a logged statement does to tables. Their columns are not read from it.

use crate::capture::Effect;
use crate::changes::{Name, Selection};

#[derive(Debug, PartialEq)]
pub enum Statement {
    Begin,
    Commit,
    /// With whether the transaction ends.
    Rollback(bool),
    /// An XA transaction's id; with whether it is committed, once it has ended.
    Xa(String, Option<bool>),
    DropSchema(String),
    Tables(Vec<(Name, Effect)>),
}

#[derive(Debug, PartialEq)]
enum Token {
    /// With whether it was quoted.
    Word(String, bool),
    Sign(char),
}

/// Leaves out strings and comments, but not the code in `/*! */`.
fn tokens(text: &str) -> Vec<Token> {
    let (mut rest, mut all) = (text, Vec::new());
    let is_word = |c: char| c.is_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    while let Some(first) = rest.chars().next() {
        let after = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
        rest = if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!")) {
            code.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if rest.starts_with("/*") || rest.starts_with("*/") {
            after("*/")
        } else if first == '#' || rest.strip_prefix("--").is_some_and(|own| !own.starts_with(|c| c > ' ')) {
            after("\n")
        } else if "'\"`".contains(first) {
            let (mut word, mut chars) = (String::new(), rest[1..].chars());
            while let Some(c) = chars.next() {
                let is_escape = if c == first { chars.as_str().starts_with(first) } else { c == '\\' && first == '\'' };
                if c == first && !is_escape {
                    break;
                }
                word.extend(if is_escape { chars.next() } else { Some(c) });
            }
            all.extend((first != '\'').then_some(Token::Word(word, true)));
            chars.as_str()
        } else if is_word(first) {
            let (word, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
            all.push(Token::Word(word.to_owned(), false));
            after
        } else {
            all.extend((!first.is_whitespace()).then_some(Token::Sign(first)));
            &rest[1..]
        };
    }
    all
}

struct Parser<'a> {
    rest: &'a [Token],
    schema: &'a str,
}

impl Parser<'_> {
    /// Takes these keywords, if they come next.
    fn eat(&mut self, words: &str) -> bool {
        let mut rest = self.rest.iter();
        let is_next = words
            .split(' ')
            .all(|word| matches!(rest.next(), Some(Token::Word(own, false)) if own.eq_ignore_ascii_case(word)));
        self.rest = if is_next { rest.as_slice() } else { self.rest };
        is_next
    }

    fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    fn skip(&mut self) -> bool {
        self.rest.split_off_first().is_some()
    }

    /// Goes on to just after the first of these.
    fn seek(&mut self, choices: &[&str]) -> bool {
        loop {
            if self.eat_any(choices) {
                return true;
            } else if !self.skip() {
                return false;
            }
        }
    }

    fn name(&mut self) -> Option<Name> {
        let (name, rest) = match self.rest {
            [Token::Word(schema, _), Token::Sign('.'), Token::Word(table, _), rest @ ..] => {
                (Name::new(schema, table), rest)
            }
            [Token::Word(table, _), rest @ ..] => (Name::new(self.schema, table), rest),
            _ => return None,
        };
        self.rest = rest;
        Some(name)
    }

    /// All that could be a table's name, up to one of these keywords.
    fn names(&mut self, until: &[&str]) -> Vec<Name> {
        let mut names = Vec::new();
        while !self.rest.is_empty() && !self.eat_any(until) {
            names.extend(self.name().or_else(|| self.skip().then_some(None)?));
        }
        names
    }

    fn alter(&mut self) -> Option<Vec<(Name, Effect)>> {
        self.eat("IF EXISTS");
        let table = self.name()?;
        let mut effects = vec![(table.clone(), Effect::Altered)];
        loop {
            if self.eat_any(&[
                "DROP PARTITION",
                "TRUNCATE PARTITION",
                "EXCHANGE PARTITION",
                "CONVERT PARTITION",
                "IMPORT TABLESPACE",
            ]) {
                effects.push((table.clone(), Effect::Unlogged));
            } else if self.eat_any(&["WITH TABLE", "CONVERT TABLE"]) {
                effects.extend([(self.name()?, Effect::Unlogged), (table.clone(), Effect::Unlogged)]);
            } else if self.eat("RENAME") && !self.eat_any(&["COLUMN", "INDEX", "KEY"]) {
                self.eat_any(&["TO", "AS"]);
                return Some(renamed(vec![(table, self.name()?)]));
            } else if !self.skip() {
                effects.dedup();
                return Some(effects);
            }
        }
    }

    fn rename(&mut self) -> Option<Vec<(Name, Effect)>> {
        let mut pairs = Vec::new();
        self.eat("IF EXISTS");
        while let Some(from) = self.name() {
            self.seek(&["TO"]);
            pairs.push((from, self.name()?));
            self.skip();
        }
        Some(renamed(pairs))
    }

    /// Where rows are logged, the query that fills a new table is left out of its statement.
    fn creation(&mut self, is_sure: bool) -> Effect {
        if self.seek(&["SELECT"]) { Effect::Replaced } else { Effect::Created(is_sure) }
    }

    fn tables(&mut self) -> Option<Vec<(Name, Effect)>> {
        let each =
            |names: Vec<Name>, effect: Effect| Some(names.into_iter().map(|name| (name, effect.clone())).collect());
        let as_statement = || Effect::Suspect("a change to it was logged as a statement, and not as rows".to_owned());
        if self.eat_any(&["ALTER TABLE", "ALTER ONLINE TABLE"]) {
            self.alter()
        } else if self.eat_any(&["ALTER IGNORE TABLE", "ALTER ONLINE IGNORE TABLE"]) {
            // It deletes the rows that a new unique key would refuse.
            let mut effects = self.alter()?;
            effects.extend(effects.last().map(|(name, _)| (name.clone(), Effect::Unlogged)));
            Some(effects)
        } else if self.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
            self.rename()
        } else if self.eat("CREATE OR REPLACE TABLE") {
            self.name().map(|name| vec![(name.clone(), Effect::Dropped), (name, self.creation(true))])
        } else if self.eat("CREATE TABLE") {
            let is_sure = !self.eat("IF NOT EXISTS");
            each(vec![self.name()?], self.creation(is_sure))
        } else if self.eat_any(&["DROP TABLE", "DROP TABLES"]) {
            self.eat("IF EXISTS");
            each(self.names(&["RESTRICT", "CASCADE", "WAIT", "NOWAIT"]), Effect::Dropped)
        } else if self.eat("TRUNCATE") {
            self.eat("TABLE");
            each(vec![self.name()?], Effect::Truncated)
        } else if self.eat_any(&["CREATE UNIQUE INDEX", "DROP INDEX"]) {
            self.seek(&["ON"]);
            each(vec![self.name()?], Effect::Altered)
        } else if self.eat_any(&["INSERT", "REPLACE"]) {
            while self.eat_any(&["LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO"]) {}
            each(vec![self.name()?], as_statement())
        } else if self.eat("LOAD") {
            self.seek(&["INTO TABLE"]);
            each(vec![self.name()?], as_statement())
        } else if self.eat_any(&["UPDATE", "DELETE"]) {
            each(self.names(&["SET", "WHERE"]), as_statement())
        } else if self.eat_any(&[
            "ALTER",
            "CREATE",
            "DROP",
            "RENAME",
            "GRANT",
            "REVOKE",
            "SET",
            "ANALYZE",
            "OPTIMIZE",
            "FLUSH",
            "SAVEPOINT",
        ]) {
            Some(Vec::new())
        } else {
            None
        }
    }
}

/// A table whose place is taken by the copy of an online migration has only been altered.
fn renamed(pairs: Vec<(Name, Name)>) -> Vec<(Name, Effect)> {
    let is_migrated = |table: &Name| pairs.iter().any(|(from, to)| to == table && Selection::is_copy(from, table));
    let each = |(from, to): &(Name, Name)| {
        let left = (!is_migrated(from)).then(|| (from.clone(), Effect::Dropped));
        left.into_iter().chain([(to.clone(), if is_migrated(to) { Effect::Altered } else { Effect::Replaced })])
    };
    pairs.iter().filter(|(from, to)| from != to).flat_map(each).collect()
}

/// `schema` is the session's. With `folds`, the server keeps its names in lower case.
pub fn read(text: &str, schema: &str, folds: bool) -> Statement {
    let xid = |rest: &str| rest.trim_end_matches(" ONE PHASE").to_owned();
    match text.strip_prefix("XA ").and_then(|rest| rest.split_once(' ')) {
        Some(("START", _)) => return Statement::Begin,
        Some((verb, rest)) => return Statement::Xa(xid(rest), (verb != "END").then_some(verb == "COMMIT")),
        None if text == "BEGIN" => return Statement::Begin,
        None => {}
    }
    let tokens = tokens(&if folds { text.to_lowercase() } else { text.to_owned() });
    let mut parser = Parser { rest: &tokens, schema };
    if parser.eat("SET STATEMENT") {
        parser.seek(&["FOR"]);
    }
    if parser.eat("COMMIT") {
        return Statement::Commit;
    } else if parser.eat("ROLLBACK") {
        return Statement::Rollback(!parser.eat("TO"));
    } else if parser.eat_any(&["DROP DATABASE", "DROP SCHEMA", "CREATE OR REPLACE DATABASE"]) {
        parser.eat("IF EXISTS");
        return Statement::DropSchema(parser.name().map(|name| name.table).unwrap_or_default());
    }
    Statement::Tables(parser.tables().unwrap_or_else(|| {
        let verb = tokens
            .iter()
            .find_map(|token| if let Token::Word(word, false) = token { Some(word.to_uppercase()) } else { None });
        let why = format!("it is named by a `{}` statement, whose effect on it is not known", verb.unwrap_or_default());
        Parser { rest: &tokens, schema }
            .names(&[])
            .into_iter()
            .map(|name| (name, Effect::Suspect(why.clone())))
            .collect()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_statement_names_its_tables() {
        for (text, expected) in [
            (
                "/* by x */ alter table `a b`.`c``d` add x int comment 'rename to y', rename column x to z",
                "a_b.c`d Altered",
            ),
            ("--\n-- why\n--\t\nCREATE TABLE u (t INT)", "s.u Created"),
            ("CREATE TABLE u (`select` INT) SELECT 7", "s.u Replaced"),
            ("ALTER IGNORE TABLE t ADD UNIQUE (v)", "s.t Altered, s.t Unlogged"),
            ("ALTER TABLE t DROP PARTITION p0", "s.t Altered, s.t Unlogged"),
            ("ALTER TABLE t ADD x INT, RENAME AS o.u", "s.t Dropped, o.u Replaced"),
            (
                "rename /* gh-ost */ table s.t to s._t_del, s._t_gho to s.t",
                "s._t_del Replaced, s._t_gho Dropped, s.t Altered",
            ),
            ("RENAME TABLE t TO old, fresh TO t", "s.t Dropped, s.old Replaced, s.fresh Dropped, s.t Replaced"),
            ("DROP TABLE IF EXISTS `a`,o.b /* generated by server */", "s.a Dropped, o.b Dropped"),
            ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t", ""),
            ("SET STATEMENT lock_wait_timeout=1 FOR TRUNCATE \"订单\"", "s.订单 Truncated"),
            ("CREATE DEFINER=`root`@`%` TRIGGER x AFTER INSERT ON t FOR EACH ROW DELETE FROM t", ""),
            ("REPLACE INTO percona.checksums SELECT * FROM t", "percona.checksums Suspect"),
            ("REPAIR TABLE o.t", "s.REPAIR Suspect, s.TABLE Suspect, o.t Suspect"),
        ] {
            let Statement::Tables(found) = read(text, "s", false) else { panic!("{text}") };
            let each = found
                .iter()
                .map(|(name, effect)| format!("{name} {}", format!("{effect:?}").split('(').next().unwrap()));
            assert_eq!(each.collect::<Vec<_>>().join(", "), expected, "{text}");
        }
    }
}
