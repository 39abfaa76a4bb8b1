//! The page is built in, so a change to it is one to the crate.

fn main() {
    println!("cargo::rerun-if-changed=page");
}
