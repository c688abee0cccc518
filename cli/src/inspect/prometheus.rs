//! Joins the workers' pages of Prometheus text into one, on which each family may appear only once.

use std::fmt::Write;

use anyhow::Result;

use super::target::Reply;

const PROGRESSING: &str = "\
# HELP selvedge_progressing Whether the worker answered
# TYPE selvedge_progressing gauge";

pub fn page(replies: &[(String, Reply)]) -> Result<String> {
    // Each family's first line, and all that follows it.
    let mut families: Vec<(&str, String)> = Vec::new();
    let mut page = PROGRESSING.to_owned();
    for (worker, reply) in replies {
        let has_answered = u8::from(matches!(reply, Reply::Answer(_)));
        write!(page, "\nselvedge_progressing{{worker=\"{worker}\"}} {has_answered}")?;
        let Reply::Answer(answer) = reply else { continue };
        let (mut at, mut is_new) = (0, false);
        for line in answer.prometheus.split_terminator('\n') {
            if line.starts_with("# HELP") {
                at = families.iter().position(|it| it.0 == line).unwrap_or(families.len());
                is_new = at == families.len();
                families.extend(is_new.then(|| (line, String::new())));
            } else if let Some((_, rest)) = families.get_mut(at)
                && (is_new || !line.starts_with('#'))
            {
                write!(rest, "\n{line}")?;
            }
        }
    }
    families.iter().try_for_each(|(first, rest)| write!(page, "\n{first}{rest}"))?;
    Ok(page)
}
