//! What the second opinion has found in recorded pools.

use std::collections::BTreeMap;

use herdbook_journal::Seq;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::state::names_pool;
use super::{Horizon, Inquiry, Moment, Query, QueryError, When, page_size};
use crate::pool::PoolDecision;
use crate::recorded::{FINDINGS_KEY, Finding, INSTALLATION};
use crate::{Event, Name, PoolKey, Span, StreamId};

/// Asks for the findings that were open at some time in a period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Findings {
    /// `POOL` or `NAMESPACE/POOL`.
    pub pool: Option<String>,
    pub since: Option<When>,
    pub until: Option<When>,
    /// Only those that have not ended.
    pub open: bool,
    /// Of more than this, the latest are given.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingsAnswer {
    /// Oldest first.
    pub findings: Vec<FindingRow>,
    /// How many earlier ones were left out.
    pub omitted: usize,
    /// Whether the journal is one of `record`. No other has findings.
    pub recorded: bool,
    pub journal: Horizon,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingRow {
    /// One of [`crate::recorded::Problem::KINDS`].
    pub kind: String,
    pub namespace: Name,
    pub pool: Name,
    pub machine: Option<Name>,
    pub record: Seq,
    pub since: Timestamp,
    /// To the second; so far, if it is open.
    pub lasted: Span,
    pub open: bool,
    pub text: String,
    /// What herdbook's rules do in that case.
    pub opinion: String,
}

impl FindingRow {
    /// `, for 5m so far`; nothing for a finding that is an act.
    pub fn length(&self) -> String {
        match (self.open, self.lasted) {
            (true, lasted) => format!(", for {lasted} so far"),
            (false, Span::ZERO) => String::new(),
            (false, lasted) => format!(", for {lasted}"),
        }
    }
}

/// A finding from its first record to its end.
struct Course {
    pool: PoolKey,
    began: Moment,
    finding: Finding,
    ended: Option<Moment>,
}

impl Query for Findings {
    const NAME: &'static str = "findings";
    type Answer = FindingsAnswer;

    fn answer(&self, inquiry: &Inquiry) -> Result<FindingsAnswer, QueryError> {
        let size = page_size(self.limit, super::MAX_PAGE)?;
        let (first, _) = inquiry.period(self.since.as_ref(), self.until.as_ref())?;
        let end = inquiry.moment(self.until.as_ref())?;
        if let Some(name) = self.pool.as_ref().filter(|_| inquiry.first() <= 1)
            && super::Named::find(inquiry, name)?.pools.is_empty()
        {
            return Err(QueryError::BadInput(format!(
                "{name:?} is not a pool; `herdbook why` shows the findings of a machine"
            )));
        }
        let mut courses = courses(inquiry, end)?;
        courses.retain(|course| {
            self.pool.as_ref().is_none_or(|name| names_pool(name, &course.pool.to_string()))
                && course.ended.is_none_or(|ended| !self.open && ended.seq >= first)
        });
        let omitted = courses.len().saturating_sub(size);
        let findings = courses.into_iter().skip(omitted).map(|course| course.row(end)).collect();
        let recorded = inquiry.unscoped_reader().installation() == INSTALLATION;
        Ok(FindingsAnswer { findings, omitted, recorded, journal: inquiry.horizon()? })
    }
}

fn courses(inquiry: &Inquiry, end: Moment) -> Result<Vec<Course>, QueryError> {
    let (mut courses, mut open) = (Vec::<Course>::new(), BTreeMap::new());
    if inquiry.first() > 1 {
        let start = inquiry.moment(Some(&When::Record(inquiry.first() - 1)))?;
        for (_, flock) in inquiry.pools(start.seq)?.iter() {
            for (key, (stamp, finding)) in flock.pool.recorded.iter().flat_map(|recorded| &recorded.findings) {
                let (pool, began) = (flock.pool.key.clone(), Moment { seq: stamp.seq, ..start });
                open.insert((pool.clone(), key.clone()), courses.len());
                courses.push(Course { pool, began, finding: finding.clone(), ended: None });
            }
        }
    }
    // A checkpoint keeps the findings of live machines, but not their ends.
    let unbroken = inquiry.first()..=end.seq;
    for record in inquiry.by_key(FINDINGS_KEY)?.into_iter().filter(|record| unbroken.contains(&record.seq)) {
        let (Some(StreamId::Pool(pool)), now) = (StreamId::parse(&record.stream), Moment::of(&record)) else {
            continue;
        };
        match record.body {
            Event::PoolDecided(decided) => match decided.decision {
                PoolDecision::Finding(finding) if !finding.problem.lasts() => {
                    courses.push(Course { pool, began: now, finding: *finding, ended: Some(now) });
                }
                PoolDecision::Finding(finding) => {
                    let index = *open.entry((pool.clone(), finding.problem.key())).or_insert(courses.len());
                    match courses.get_mut(index) {
                        Some(course) => course.finding = *finding,
                        None => courses.push(Course { pool, began: now, finding: *finding, ended: None }),
                    }
                }
                PoolDecision::FindingOver(key) => {
                    open.remove(&(pool, key)).into_iter().for_each(|index| courses[index].ended = Some(now));
                }
                _ => {}
            },
            _ => continue,
        }
    }
    Ok(courses)
}

impl Course {
    fn row(self, end: Moment) -> FindingRow {
        let Finding { since, problem } = self.finding;
        let lasted = if problem.lasts() { self.ended.unwrap_or(end).at - since } else { Span::ZERO };
        FindingRow {
            kind: problem.kind().to_owned(),
            namespace: self.pool.namespace,
            pool: self.pool.name,
            machine: problem.machine().cloned(),
            record: self.began.seq,
            since: self.began.wall_time(since),
            lasted: Span::seconds(lasted.as_millis().unsigned_abs() / 1000),
            open: self.ended.is_none(),
            text: problem.to_string(),
            opinion: problem.opinion(),
        }
    }
}
