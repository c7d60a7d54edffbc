//! The figures of docs/performance.md: `cargo bench --bench all [-- simulator|history|cluster|fleet|soak]`.

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod cluster;
mod fleet;
mod history;
mod interfaces;
mod measure;
mod page;
mod simulator;
mod soak;
mod stage;

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, fn()); 5] = [
        ("simulator", simulator::run),
        ("history", history::run),
        ("cluster", cluster::run),
        ("fleet", fleet::run),
        ("soak", soak::run),
    ];
    for (name, run) in parts.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|one| one == name)) {
        println!("\n== {name}");
        run();
    }
}
