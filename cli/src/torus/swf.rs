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
    /// How many records to keep.
    wanted: Option<usize>,
    records: Vec<Record>,
    /// What the header gives as `MaxProcs`.
    processors: Option<f64>,
    /// The most processors of any usable record, kept or not.
    largest: f64,
    first_width: Option<Width>,
    /// The last line of text above the first record.
    last_title: Option<usize>,
    /// For each reason, how many records it has cost, and the first one's line.
    skipped: BTreeMap<&'static str, (usize, usize)>,
}

/// Further columns are ignored, so only its width shows that a record's fields have slipped.
#[derive(Clone, Copy)]
struct Width {
    words: usize,
    leading_numbers: usize,
}

/// The first `jobs` usable records.
pub fn read(path: &Path, jobs: Option<usize>) -> Result<Log> {
    let (mut input, mut text) = (super::open(path)?, String::new());
    let (mut reader, mut number) = (Reader { wanted: jobs, ..Reader::default() }, 0);
    while !reader.is_done() {
        text.clear();
        let len = (&mut input).take(LONGEST_LINE).read_line(&mut text);
        let len = len.with_context(|| format!("line {} is damaged or cut short", number + 1))?;
        if len == 0 {
            break;
        }
        ensure!(
            (len as u64) < LONGEST_LINE,
            "line {} has 64 KiB or more; give a job log, with LF or CRLF after each line",
            number + 1
        );
        // A lone CR ends a line too, or the records after it would pass for further columns.
        for line in text.trim_end().split('\r') {
            number += 1;
            reader.line(line, number).with_context(|| format!("line {number}"))?;
        }
        ensure!(reader.records.len() <= MOST_JOBS, "it has over {MOST_JOBS} jobs; give --jobs");
    }
    reader.finish()
}

fn number_in(word: &str) -> Option<f64> {
    word.trim_matches('"').parse().ok().filter(|value: &f64| value.is_finite())
}

/// A record with a slip in it still has mostly numbers, and must not pass for a title.
fn is_title(words: &[&str]) -> bool {
    let has_text = words.iter().any(|word| word.contains(char::is_alphabetic));
    has_text && words.iter().copied().filter_map(number_in).count() < FIELDS / 2
}

/// Fields are known by their place, so a row of titles must not say that they are elsewhere.
fn check_titles(line: &str, words: &[&str]) -> Result<()> {
    let titles = match line.contains('\t') {
        true => line.split('\t').collect(),
        // Without tabs, a title of several words cannot be told from several titles.
        false if words.iter().any(|word| word.eq_ignore_ascii_case("time")) => return Ok(()),
        false if words.len() < FIELDS => return Ok(()),
        false => words.to_vec(),
    };
    for (start, field, place) in [("submit", "submit time", 1), ("run", "run time", 3)] {
        let is_field =
            |title: &&str| title.trim_matches([' ', '"']).to_lowercase().starts_with(start);
        if let Some(found) = titles.iter().position(is_field).filter(|&found| found != place) {
            bail!(
                "its titles put the {field} in column {}; put the {FIELDS} standard fields first, \
                 in their order",
                found + 1
            );
        }
    }
    Ok(())
}

impl Reader {
    fn has_enough(&self) -> bool {
        Some(self.records.len()) == self.wanted
    }

    /// Without `MaxProcs`, any later job may be the one that gives the machine's size.
    fn is_done(&self) -> bool {
        self.has_enough() && self.processors.is_some()
    }

    fn line(&mut self, line: &str, number: usize) -> Result<()> {
        let (data, comment) = line.split_once(';').unwrap_or((line, ""));
        let words: Vec<_> = data.split_whitespace().collect();
        if words.is_empty() {
            return self.header(comment);
        }
        if self.first_width.is_none() && is_title(&words) {
            self.last_title = Some(number);
            return check_titles(data, &words);
        }
        let record = self.record(&words)?;
        let reason = match record {
            _ if record.run <= 0.0 => Some("no run time (field 4)"),
            _ if record.processors <= 0.0 => Some("no processors (field 5)"),
            _ if record.submit < 0.0 => Some("no submit time (field 2)"),
            _ if self.processors.is_some_and(|most| record.processors > most) => {
                Some("more processors than MaxProcs")
            }
            _ => None,
        };
        if reason.is_none() {
            self.largest = self.largest.max(record.processors);
        }
        match reason {
            _ if self.has_enough() => {}
            None => self.records.push(record),
            Some(reason) => self.skipped.entry(reason).or_insert((0, number)).0 += 1,
        }
        Ok(())
    }

    fn record(&mut self, words: &[&str]) -> Result<Record> {
        ensure!(
            words.len() >= FIELDS,
            "a record has {FIELDS} numbers with spaces between them, and this has {}; mend it, or \
             make it a comment with `;`",
            words.len()
        );
        let fields: Vec<_> = words.iter().copied().map_while(number_in).collect();
        if fields.len() < FIELDS {
            let (place, word) = (fields.len() + 1, words[fields.len()]);
            bail!("field {place} is {word:?}; give a number, or -1 if it is unknown");
        }
        let width = Width { words: words.len(), leading_numbers: fields.len() };
        let first = *self.first_width.get_or_insert(width);
        ensure!(
            width.words == first.words || width.leading_numbers == first.leading_numbers,
            "it has {} fields, and the first record has {}; look for a field that is missing or \
             split, or for two records on one line",
            width.words,
            first.words
        );
        let record = Record { submit: fields[1], run: fields[3], processors: fields[4] };
        ensure!(
            record.submit <= LATEST_SUBMIT && record.run <= LONGEST_RUN,
            "its times are past the limits of {LATEST_SUBMIT:e} to submit and {LONGEST_RUN:e} to \
             run; give them in seconds"
        );
        Ok(record)
    }

    fn header(&mut self, comment: &str) -> Result<()> {
        let Some((name, value)) = comment.split_once(':') else { return Ok(()) };
        if name.trim().eq_ignore_ascii_case("MaxProcs") && self.records.is_empty() {
            // Some logs go on to list their partitions' sizes, and some say that it is unknown.
            let value = value.split_whitespace().next().unwrap_or_default();
            self.processors = value.parse::<u32>().ok().filter(|&count| count > 0).map(f64::from);
            ensure!(
                self.processors.is_some() || !value.starts_with(|c| ('1'..='9').contains(&c)),
                "MaxProcs is {value:?}; write it in digits alone"
            );
        }
        Ok(())
    }

    fn finish(self) -> Result<Log> {
        let explain = |(reason, (count, line)): (&&str, &(usize, usize))| {
            format!("Skipped: {count} with {reason}, first on line {line}.")
        };
        let mut notes: Vec<_> = self.skipped.iter().map(explain).collect();
        ensure!(
            !self.records.is_empty(),
            "it has no usable job; give a log in the Standard Workload Format. {}",
            notes.join(" ")
        );
        notes.extend(self.last_title.map(|line| format!("Ignored: the titles, to line {line}.")));
        if self.first_width.is_some_and(|width| width.words > FIELDS) {
            notes.push(format!("Ignored: the columns after the first {FIELDS}."));
        }
        let processors = self.processors.unwrap_or_else(|| {
            notes.push(format!(
                "No `; MaxProcs: N` line gives the log's machine, so its largest job does: {}.",
                self.largest
            ));
            self.largest
        });
        let skipped = self.skipped.values().map(|(count, _)| count).sum();
        Ok(Log { records: self.records, processors, skipped, notes })
    }
}
