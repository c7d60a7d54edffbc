//! `journal export --keep`: deletes older exports whose records the remaining ones hold.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::Context;
use herdbook_journal::{Reader, Seq};

/// Deletes the redundant predecessors of the export `newest` but for the latest, so that `keep_count` exports remain.
/// Returns the deleted paths.
pub fn delete_redundant_exports(newest: &Path, keep_count: usize) -> anyhow::Result<Vec<PathBuf>> {
    let (paths, ranges): (Vec<_>, Vec<_>) = list_predecessors(newest)?.into_iter().rev().unzip();
    let redundant: Vec<_> = find_redundant(&ranges, keep_count).into_iter().map(|index| paths[index].clone()).collect();
    for path in &redundant {
        fs::remove_file(path).with_context(|| format!("cannot delete the old export {}", path.display()))?;
    }
    Ok(redundant)
}

/// Returns `newest` and the exports of its series that are on its hash chain, newest first, each with its records.
/// An export of a journal that was lost, or restored to an earlier point, is not on the chain. A corrupt export
/// is left out too, so it is neither deleted nor counted as a copy of its records.
fn list_predecessors(newest: &Path) -> anyhow::Result<Vec<(PathBuf, RangeInclusive<Seq>)>> {
    let directory = newest.parent().unwrap_or(newest);
    let mut candidates = Vec::new();
    for entry in fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))? {
        let path = entry?.path();
        if path != newest
            && path.is_file()
            && get_series(&path) == get_series(newest)
            && let Ok(export) = Reader::open(&path)
        {
            candidates.push((export.head().seq, path));
        }
    }
    candidates.sort();

    let mut successor = Reader::open(newest)?;
    successor.verify(None, |_| ())?;
    let mut chain = vec![(newest.to_owned(), successor.first()..=successor.head().seq)];
    for (last, path) in candidates.into_iter().rev() {
        let export = Reader::open(&path)?;
        if last <= successor.head().seq
            && successor.head_at(last).is_ok_and(|head| head.hash == export.head().hash)
            && export.verify(None, |_| ()).is_ok()
        {
            chain.push((path, export.first()..=last));
            successor = export;
        }
    }
    Ok(chain)
}

/// Returns the file name without its digits, which is the same for numbered or dated exports.
fn get_series(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_str()?.replace(|c: char| c.is_ascii_digit(), ""))
}

/// Returns the indexes of the ranges, sorted oldest first, that can be dropped without the loss of a record. The last
/// `keep_count` are never among them.
fn find_redundant(ranges: &[RangeInclusive<Seq>], keep_count: usize) -> Vec<usize> {
    let mut redundant = Vec::new();
    let mut last_kept: Option<&RangeInclusive<Seq>> = None;
    for index in 0..ranges.len().saturating_sub(keep_count.max(1)) {
        let (range, next) = (&ranges[index], &ranges[index + 1]);
        let covers_start =
            |kept: &RangeInclusive<Seq>| kept.start() <= range.start() && kept.end() + 1 >= *next.start();
        if next.start() <= range.start() || last_kept.is_some_and(covers_start) {
            redundant.push(index);
        } else {
            last_kept = Some(range);
        }
    }
    redundant
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exports_whose_records_remain_elsewhere_are_redundant() {
        let complete = [1..=10, 1..=20, 1..=30, 1..=40];
        assert_eq!(find_redundant(&complete, 2), [0, 1]);
        assert_eq!(find_redundant(&complete, 5), [0; 0]);
        // With retention, one export remains for each period that later ones lack.
        let pruned = [1..=30, 11..=40, 21..=50, 31..=60, 41..=70, 51..=80];
        assert_eq!(find_redundant(&pruned, 1), [1, 2, 4]);
    }
}
