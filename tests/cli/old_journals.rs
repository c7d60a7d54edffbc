//! Journals of released formats, which every later release must open whole.

use std::process::Command;

use serde_json::json;

use crate::folder::Folder;

const HEAD: &str = "c92a37caceecaa7d00840621626c58760482e047611c42aa653f8f0ebdfae10b";

#[test]
fn version_1_is_read_whole() {
    let folder = Folder::with("");
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures/v1");
    assert!(Command::new("cp").args(["-r", fixtures]).arg(folder.path("v1")).status().unwrap().success());
    folder.text("journal import v1/since.hbj --journal imported");
    // As a controller would, which must be able to write on.
    herdbook_journal::Journal::open_existing(&folder.path("v1/journal")).unwrap().close().unwrap();

    for (journal, first, machines) in
        [("v1/journal", 1, 18), ("v1/export.hbj", 1, 18), ("v1/since.hbj", 396, 11), ("imported", 396, 11)]
    {
        let verified = folder.json(&format!("journal verify {journal} --head {HEAD} -o json"));
        assert_eq!((&verified["firstRecord"], &verified["notedAt"]), (&json!(first), &json!(575)), "{journal}");
        let lines = folder.text(&format!("journal export - --format jsonl --journal {journal}"));
        assert!(lines.lines().count() >= 576 - first, "{journal}");
        let why = folder.json(&format!("why --journal {journal} -o json"));
        let stories = why["machines"].as_array().unwrap();
        let rolled = stories.iter().filter(|story| story["removed"]["reason"] == "Rollout").count();
        assert_eq!((stories.len(), rolled), (machines, 4), "{journal}");
        let pool = &folder.json(&format!("state --journal {journal} -o json"))["pools"][0];
        // One machine is kept on the old template.
        assert_eq!([&pool["desired"], &pool["ready"], &pool["updated"]], [5, 5, 4], "{journal}");
    }
}
