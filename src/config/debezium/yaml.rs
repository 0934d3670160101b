//! Parses YAML into JSON values, and keeps each scalar as its original text.
//!
//! The `yaml_rust2` loader is not used, because it bounds neither nesting nor alias expansion.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const MAX_DEPTH: usize = 64;
const MAX_ALIASED_BYTES: usize = 1 << 20;

pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    let mut reader =
        Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), copied: 0, line: 1 };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::Nothing | Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            event => documents.push(reader.value(event, 0)?),
        }
    }
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
    copied: usize,
    line: usize,
}

impl Reader<'_> {
    /// Returns the next event. The parser's error text is dropped, since it may quote the input.
    fn next(&mut self) -> Result<Event, String> {
        let (event, marker) = self.parser.next_token().map_err(|error| {
            let (line, column) = (error.marker().line(), error.marker().col() + 1);
            format!("is not valid YAML at line {line}, column {column}")
        })?;
        self.line = marker.line();
        Ok(event)
    }

    fn value(&mut self, first: Event, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err(format!("nests more than {MAX_DEPTH} levels deep at line {}", self.line));
        }
        let (value, anchor) = match first {
            Event::Scalar(text, style, anchor, _) => {
                let is_null = style == TScalarStyle::Plain && ["", "~", "null"].contains(&&*text);
                (if is_null { Value::Null } else { text.into() }, anchor)
            }
            Event::Alias(anchor) => {
                (self.anchors.get(&anchor).cloned().unwrap_or_default(), usize::MAX)
            }
            Event::SequenceStart(anchor, _) => (self.sequence(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth)?, anchor),
            _ => return Err(format!("is not valid YAML at line {}", self.line)),
        };
        if anchor != 0 {
            self.copied += value.to_string().len();
            if self.copied > MAX_ALIASED_BYTES {
                return Err(format!("has aliases that expand past 1 MiB at line {}", self.line));
            }
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, String> {
        let mut members = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(members.into()),
                event => self.value(event, depth + 1)?,
            };
            let event = self.next()?;
            match (key, self.value(event, depth + 1)?) {
                (Value::String(key), merged) if key == "<<" => {
                    let several = merged.as_array().map(Vec::as_slice);
                    let sources = several.unwrap_or(std::slice::from_ref(&merged));
                    for (key, value) in sources.iter().filter_map(Value::as_object).flatten() {
                        members.entry(key).or_insert_with(|| value.clone());
                    }
                }
                (Value::String(key), value) => drop(members.insert(key, value)),
                _ => return Err(format!("has a template, or a stray key, at line {}", self.line)),
            }
        }
    }
}
