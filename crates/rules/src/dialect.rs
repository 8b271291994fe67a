//! Java's regular expressions in PCRE2's spelling. Only what the two read differently is touched.

/// Java's POSIX classes, as the contents of a bracket.
const CLASSES: [(&str, &str); 13] = [
    ("Lower", "[:lower:]"),
    ("Upper", "[:upper:]"),
    ("ASCII", "[:ascii:]"),
    ("Alpha", "[:alpha:]"),
    ("Digit", "[:digit:]"),
    ("Alnum", "[:alnum:]"),
    ("Punct", "[:punct:]"),
    ("Graph", "[:graph:]"),
    ("Print", "[:print:]"),
    ("Blank", "[:blank:]"),
    ("Cntrl", "[:cntrl:]"),
    ("XDigit", "[:xdigit:]"),
    ("Space", "[:space:]"),
];

/// The Unicode blocks that people name, and the methods of `Character` that are a category.
const BLOCKS: [(&str, &str); 5] = [
    ("InCJKUnifiedIdeographs", "\\x{4e00}-\\x{9fff}"),
    ("InBasicLatin", "\\x00-\\x7f"),
    ("InCyrillic", "\\x{400}-\\x{4ff}"),
    ("InHiragana", "\\x{3040}-\\x{309f}"),
    ("InKatakana", "\\x{30a0}-\\x{30ff}"),
];
const METHODS: [(&str, &str); 5] = [
    ("javaLowerCase", "Ll"),
    ("javaUpperCase", "Lu"),
    ("javaLetter", "L"),
    ("javaDigit", "Nd"),
    ("javaWhitespace", "Xsp"),
];

pub fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some(c) = take(&mut rest) {
        match c {
            '\\' => out += &escape(&mut rest, false),
            '[' => out += &class(&mut rest, 0),
            '(' if let Some(flags) = flags(&mut rest) => out += &flags,
            c => out.push(c),
        }
    }
    out
}

/// What follows a parenthesis, if that is a set of flags. Case is always compared as Unicode does, so `u` goes, and so
/// does `d`, which is about line ends.
fn flags(rest: &mut &str) -> Option<String> {
    let inner = rest.strip_prefix('?')?;
    let after = inner.trim_start_matches(['i', 'd', 'm', 's', 'u', 'x', '-']);
    let letters = Some(&inner[..inner.len() - after.len()])
        .filter(|letters| !letters.is_empty() && after.starts_with([')', ':']))?;
    *rest = after;
    Some(format!("(?{}", letters.replace(['u', 'd'], "").trim_end_matches('-')))
}

fn take(rest: &mut &str) -> Option<char> {
    let c = rest.chars().next()?;
    *rest = &rest[c.len_utf8()..];
    Some(c)
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn code_unit(rest: &mut &str) -> Option<u16> {
    let unit = u16::from_str_radix(rest.get(..4)?, 16).ok()?;
    *rest = &rest[4..];
    Some(unit)
}

/// What follows a backslash.
fn escape(rest: &mut &str, in_class: bool) -> String {
    match take(rest) {
        None => "\\".to_owned(),
        Some('Q') => {
            let (quoted, after) = rest.split_once("\\E").unwrap_or((rest, ""));
            *rest = after;
            format!("\\Q{quoted}\\E")
        }
        Some('u') => {
            let Some(first) = code_unit(rest) else { return "\\u".to_owned() };
            let second = ((0xd800..0xdc00).contains(&first) && skip(rest, "\\u")).then(|| code_unit(rest)).flatten();
            let c = char::decode_utf16([first].into_iter().chain(second)).flatten().next();
            format!("\\x{{{:x}}}", c.map_or(first.into(), u32::from))
        }
        Some(p @ ('p' | 'P')) => {
            let Some((name, after)) = rest.strip_prefix('{').and_then(|inner| inner.split_once('}')) else {
                return format!("\\{p}");
            };
            *rest = after;
            if let Some((_, range)) = BLOCKS.iter().find(|(block, _)| name.replace('_', "").eq_ignore_ascii_case(block))
            {
                match (p, in_class) {
                    ('p', true) => return (*range).to_owned(),
                    (_, false) => return format!("[{}{range}]", if p == 'P' { "^" } else { "" }),
                    _ => {}
                }
            }
            let name = METHODS.iter().find(|(java, _)| *java == name).map_or(name, |(_, category)| category);
            let Some((_, posix)) = CLASSES.iter().find(|(java, _)| *java == name) else {
                return format!("\\{p}{{{}}}", name.strip_prefix("Is").unwrap_or(name));
            };
            let posix = if p == 'P' { posix.replace("[:", "[:^") } else { (*posix).to_owned() };
            if in_class { posix } else { format!("[{posix}]") }
        }
        Some(c) => format!("\\{c}"),
    }
}

/// What follows an opening bracket. Java's nested classes and `&&` become look-aheads.
fn class(rest: &mut &str, depth: usize) -> String {
    let negated = skip(rest, "^");
    // The parts between `&&`, each with its own members and its nested classes.
    let mut parts = vec![(String::new(), Vec::<String>::new())];
    let (mut closed, mut first) = (false, true);
    while let (Some(c), Some((members, nested))) = (take(rest), parts.last_mut()) {
        match c {
            ']' if !first => {
                closed = true;
                break;
            }
            '\\' => {
                let is_set = rest.starts_with(['d', 'D', 'w', 'W', 's', 'S', 'h', 'p', 'P']);
                *members += &escape(rest, true);
                // After a set, Java takes a hyphen as itself.
                if is_set && skip(rest, "-") {
                    *members += "\\-";
                }
            }
            '[' => match rest.split_once(":]").filter(|(name, _)| name.starts_with(':') && name.len() <= 8) {
                Some((name, after)) => (*members, *rest) = (format!("{members}[{name}:]"), after),
                // Java would refuse a bracket that is never closed; PCRE2 takes it as itself, and people write it.
                None if depth < 16 && closes_twice(rest) => nested.push(class(rest, depth + 1)),
                None => *members += "\\[",
            },
            '&' if skip(rest, "&") => parts.push(Default::default()),
            '^' | ']' | ':' | '.' | '=' if members.is_empty() => *members += &format!("\\{c}"),
            c => members.push(c),
        }
        first = false;
    }
    let sign = if negated { "^" } else { "" };
    match &parts[..] {
        [(members, nested)] if nested.is_empty() => {
            return format!("[{sign}{members}{}", if closed { "]" } else { "" });
        }
        _ => {}
    }
    let conditions = parts.into_iter().map(|(members, mut nested)| {
        nested.extend((!members.is_empty()).then(|| format!("[{members}]")));
        format!("(?={})", nested.join("|"))
    });
    format!("(?:(?{}{})(?s:.))", if negated { '!' } else { '=' }, conditions.collect::<String>())
}

/// Whether both a nested class and the one around it end, given the text after the nested one's bracket.
fn closes_twice(mut rest: &str) -> bool {
    let mut open = 2;
    while let Some(c) = take(&mut rest).filter(|_| open > 0) {
        match c {
            '\\' => drop(take(&mut rest)),
            '[' => open += 1,
            ']' => open -= 1,
            _ => {}
        }
    }
    open == 0
}
