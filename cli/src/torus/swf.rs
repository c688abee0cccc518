//! Reads job logs in the Standard Workload Format.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::workload::{Log, MOST_JOBS, Record};

const FIELDS: usize = 18;
const LONGEST_LINE: u64 = 1 << 16;
/// Seconds, and room for times that count from 1970.
const LATEST_SUBMIT: f64 = 1e11;
const LONGEST_RUN: f64 = 1e9;

#[derive(Default)]
struct Reader {
    records: Vec<Record>,
    processors: Option<f64>,
    /// For each reason, how many records it has cost, and the first one's line.
    skipped: BTreeMap<&'static str, (usize, usize)>,
}

/// The first `jobs` usable records.
pub fn read(path: &Path, jobs: Option<usize>) -> Result<Log> {
    let (mut input, mut reader, mut line) = (super::open(path)?, Reader::default(), String::new());
    for number in 1.. {
        line.clear();
        let len = (&mut input).take(LONGEST_LINE).read_line(&mut line);
        let len = len.with_context(|| format!("line {number} is damaged or cut short"))?;
        if len == 0 {
            break;
        }
        ensure!(
            (len as u64) < LONGEST_LINE,
            "line {number} has 64 KiB or more; is this a job log?"
        );
        reader.line(&line, number).with_context(|| format!("line {number}"))?;
        if Some(reader.records.len()) == jobs {
            break;
        }
        ensure!(reader.records.len() <= MOST_JOBS, "it has over {MOST_JOBS} jobs; give --jobs");
    }
    reader.finish()
}

impl Reader {
    fn line(&mut self, line: &str, number: usize) -> Result<()> {
        let (data, comment) = line.split_once(';').unwrap_or((line, ""));
        let words: Vec<_> = data.split_whitespace().collect();
        if words.is_empty() {
            self.header(comment);
            return Ok(());
        }
        ensure!(
            words.len() == FIELDS,
            "a record has {FIELDS} numbers with spaces between them, and this has {}; mend it, or \
             make it a comment with `;`",
            words.len()
        );
        let field = |(index, word): (usize, &&str)| match word.parse::<f64>() {
            Ok(value) if value.is_finite() => Ok(value),
            _ => bail!("field {} is {word:?}; give a number, or -1 if it is unknown", index + 1),
        };
        let fields = words.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?;
        let record = Record { submit: fields[1], run: fields[3], processors: fields[4] };
        ensure!(
            record.submit <= LATEST_SUBMIT && record.run <= LONGEST_RUN,
            "its times are past the limits of {LATEST_SUBMIT:e} to submit and {LONGEST_RUN:e} to \
             run; give them in seconds"
        );
        let reason = match record {
            _ if record.run <= 0.0 => "no run time (field 4)",
            _ if record.processors <= 0.0 => "no processors (field 5)",
            _ if record.submit < 0.0 => "no submit time (field 2)",
            _ if self.processors.is_some_and(|most| record.processors > most) => {
                "more processors than MaxProcs"
            }
            _ => {
                self.records.push(record);
                return Ok(());
            }
        };
        self.skipped.entry(reason).or_insert((0, number)).0 += 1;
        Ok(())
    }

    fn header(&mut self, comment: &str) {
        let Some((name, value)) = comment.split_once(':') else { return };
        if name.trim().eq_ignore_ascii_case("MaxProcs") && self.records.is_empty() {
            // Some logs go on to list their partitions' sizes.
            let value = value.split_whitespace().next().and_then(|it| it.parse::<u32>().ok());
            self.processors = value.filter(|&count| count > 0).map(f64::from);
        }
    }

    fn finish(self) -> Result<Log> {
        let explain = |(reason, (count, line)): (&&str, &(usize, usize))| {
            format!("Skipped: {count} with {reason}, first on line {line}.")
        };
        let mut notes: Vec<_> = self.skipped.iter().map(explain).collect();
        ensure!(
            !self.records.is_empty(),
            "it has no usable job; give a log in the Standard Workload Format, with LF or CRLF \
             after each line. {}",
            notes.join(" ")
        );
        let processors = self.processors.unwrap_or_else(|| {
            let largest = self.records.iter().fold(0.0, |most, it| it.processors.max(most));
            notes.push(format!(
                "No `; MaxProcs: N` line gives the log's machine, so its largest job does: {largest}."
            ));
            largest
        });
        let skipped = self.skipped.values().map(|(count, _)| count).sum();
        Ok(Log { records: self.records, processors, skipped, notes })
    }
}
