//! The choice between text and JSON, and JSON that is printed page by page.

use std::io::{self, BufWriter, StdoutLock, Write};

use herdbook_actors::printable_json;
use serde::Serialize;

/// The flag `-o`.
#[derive(clap::Args)]
pub struct Output {
    /// The form of the output
    #[arg(short = 'o', long = "output", value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string_pretty(value)?))?)
}

pub fn json_line(value: &impl Serialize) -> io::Result<String> {
    Ok(printable_json(&serde_json::to_string(value)?))
}

/// Prints one JSON object, of which one list is too long to hold: an item on each line, then the other fields.
pub struct JsonList {
    out: BufWriter<StdoutLock<'static>>,
    field: &'static str,
    separator: &'static str,
}

impl JsonList {
    pub fn begin(field: &'static str) -> io::Result<JsonList> {
        let mut out = BufWriter::new(io::stdout().lock());
        write!(out, "{{\"{field}\": [")?;
        Ok(JsonList { out, field, separator: "" })
    }

    pub fn extend(&mut self, items: &[impl Serialize]) -> io::Result<()> {
        for item in items {
            write!(self.out, "{}\n  {}", self.separator, json_line(item)?)?;
            self.separator = ",";
        }
        Ok(())
    }

    /// Adds the fields of a page, less the list and the cursor.
    pub fn end(mut self, page: &impl Serialize) -> io::Result<()> {
        write!(self.out, "\n ]")?;
        for (name, value) in serde_json::to_value(page)?.as_object().into_iter().flatten() {
            if name != self.field && name != "next" {
                write!(self.out, ",\n \"{name}\": {}", json_line(value)?)?;
            }
        }
        writeln!(self.out, "\n}}")?;
        self.out.flush()
    }
}
