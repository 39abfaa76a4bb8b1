//! Stores the lines of standard input in a folder of SQLite files.
//!
//! `cargo run --example store -- policies/sensors.json data < policies/samples/sensors.jsonl`

use std::time::SystemTime;

use rowcast::{Context, Plan};
use rowcast_io::Store;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let (path, folder) =
        arguments.next().zip(arguments.next()).ok_or("name a policy file and a folder")?;
    let plan = Plan::compile(std::fs::read(path)?).map_err(|error| error.to_string())?;
    let mut store = Store::open(folder, &plan)?;
    for line in std::io::stdin().lines() {
        for reject in store.add(line?, &Context::at(SystemTime::now()))? {
            eprintln!("{reject}");
        }
    }
    Ok(store.commit()?)
}
