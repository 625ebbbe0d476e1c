use clap::Parser;
use serde_json::{Value, json};

use crate::Cli;

/// Runs a command line in which `~` stands for a space inside an argument.
fn run(line: &str) -> anyhow::Result<String> {
    let args = ["plan"].into_iter().chain(line.split(' '));
    Cli::try_parse_from(args.map(|arg| arg.replace('~', " ")))?.run()
}

fn run_json(line: &str) -> Value {
    serde_json::from_str(&run(&format!("{line} --json")).unwrap()).unwrap()
}

#[test]
fn a_schedule_lists_its_waits_and_verdicts() {
    let plan = run_json("schedule --jitter equal --window 60s --deadline 10s");
    assert_eq!(
        plan["waits"][3],
        json!({"shortest_ms": 4000, "longest_ms": 8000})
    );
    assert_eq!(plan["worst_case_ms"], 15_000);
    assert_eq!(plan["gives_up_before_window"], "always");
    assert_eq!(plan["runs_past_deadline"], "sometimes");
}

#[test]
fn a_long_schedule_warns_of_the_default_deadline() {
    assert!(
        run("schedule --retries 30")
            .unwrap()
            .contains("default deadline")
    );
}

#[test]
fn a_queue_gives_its_time_floor_and_fit() {
    let plan = run_json(
        "queue --jobs 600 --rate 90/min --latency 2s --allowance 120/min --deadline 5m --daily-quota 600",
    );
    assert_eq!(plan["duration_ms"], 400_000);
    assert_eq!(plan["spacing_ms"], 667);
    assert_eq!(plan["mean_in_flight"], 3.0);
    assert_eq!(plan["floor_ms"], 300_000);
    assert_eq!(plan["headroom"], 0.25);
    assert_eq!(plan["fits_deadline"], false);
    assert_eq!(plan["fits_daily_quota"], true);
}

#[test]
fn the_manual_shows_the_real_output() {
    let manual = include_str!("../../docs/testing.md");
    let shown: Vec<_> = manual
        .split("$ cargo run --example plan -- ")
        .skip(1)
        .collect();
    assert_eq!(shown.len(), 2);
    for block in shown {
        let (line, rest) = block.split_once('\n').unwrap();
        assert_eq!(rest.split_once("\n```").unwrap().0, run(line).unwrap());
    }
}

#[test]
fn spellings_do_not_change_the_answer() {
    assert_eq!(
        run_json("schedule --base 1.5s --cap 2~min --jitter Full --window 1M"),
        run_json("schedule --base ~1500MS --cap 120~Seconds --jitter full --window 60s"),
    );
    assert_eq!(
        run_json("queue --jobs 600 --rate 90/MIN --latency 0.5~s --retry-share 10~%"),
        run_json("queue --jobs 600 --rate 90~per~minute --latency 500ms --retry-share 0.1"),
    );
}

#[test]
fn a_refusal_names_its_cause() {
    for (line, cause) in [
        ("schedule --base 0s", "must not be zero"),
        ("schedule --base 5", "unit needed"),
        ("schedule --base -1s", "'-1s' for '--base"),
        ("schedule --base 10s --cap 2s", "the cap is below the base"),
        (
            "schedule --retries 0",
            "`retries`: there must be at least 1",
        ),
        ("schedule --retries 4000000000", "at most 10000"),
        ("schedule --jitter half", "full, equal or none"),
        ("queue --jobs 0 --rate 1/s --latency 1s", "`jobs`"),
        ("queue --jobs 1 --rate 0/s --latency 1s", "above zero"),
        ("queue --jobs 1 --rate 90 --latency 1s", "no period"),
        (
            "queue --jobs 1 --rate 1/s --latency 1s --retry-share 10",
            "% sign",
        ),
        (
            "queue --jobs 1000000000000000000 --rate 1/s --latency 1s",
            "500 years",
        ),
    ] {
        let message = run(line).unwrap_err().to_string();
        assert!(message.contains(cause), "{line}: {message}");
    }
}
