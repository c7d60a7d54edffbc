//! The web page in real Chromium.

#[allow(dead_code)]
#[path = "../../tests/cli/reading/page/browser.rs"]
mod browser;

mod process {
    pub use crate::support::{Process, Scratch, free_port};
}

mod waiting {
    pub use crate::support::eventually;
}

use std::time::Instant;

use crate::measure::row;

pub fn time(url: &str) {
    let browser = browser::Browser::at("about:blank");
    let start = Instant::now();
    browser.open(url);
    let state = browser.shows("#moment", "State at");
    row("the page, until it shows a state", format_args!("{:>8.3} s", start.elapsed().as_secs_f64()));
    let start = Instant::now();
    browser.press(browser::HOME);
    while browser.shows("#moment", "State at") == state {
        assert!(start.elapsed().as_secs() < 60, "the page is stuck");
    }
    row("the page, until it shows another moment", format_args!("{:>8.3} s", start.elapsed().as_secs_f64()));
}
