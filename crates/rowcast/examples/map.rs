//! Maps the lines of standard input with a policy file.
//!
//! `cargo run --example map -- policies/sensors.json < policies/samples/sensors.jsonl`

use std::io::{self, Write};
use std::time::SystemTime;

use rowcast::{Context, Plan};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a policy file")?;
    let plan = Plan::compile(std::fs::read(path)?).map_err(|error| error.to_string())?;
    let mut mapper = plan.mapper();
    for line in io::stdin().lines() {
        for outcome in mapper.map(&line?, &Context::at(SystemTime::now())) {
            match outcome {
                Ok(row) => writeln!(io::stdout(), "{}.{} {row}", row.dbms(), row.table())?,
                Err(reject) => eprintln!("{reject}"),
            }
        }
    }
    for warning in mapper.never_found() {
        eprintln!("{warning}");
    }
    Ok(())
}
