//! A mapper that has seen its messages' shapes allocates nothing.

#![cfg(test)]
#![expect(unsafe_code, reason = "counting allocations takes an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rowcast::{Context, Plan, Timestamp};

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn mapping_allocates_nothing_per_row() {
    let plan = Plan::compile(
        r#"{"mapping": {"id": "p", "dbms": "bring [site]", "table": "bring [kind] _ [line]", "source": "bring [site]", "readings": "r",
            "schema": {"at": {"type": "timestamp"}, "local": {"type": "timestamp"}, "list": {"type": "varchar"},
                       "v": [{"type": "int", "condition": "[kind] contains PUMP", "script": "n = incr !n"}, {"type": "float"}],
                       "*": {"bring": ["tags"]}}}}"#,
    );
    let message = r#"{"site": "Plant A", "line": 2, "r": [
        {"kind": "pump", "at": 1773129600, "local": "2026-03-10 09:00+01:00", "list": [1, {"a": "é"}], "v": "7", "tags": {"a": "x\ny"}},
        {"kind": "fan", "at": "2026-03-10T08:00:00Z", "local": null, "list": null, "v": 1.5, "tags": {"b": {"c": [true]}}}]}"#;
    let mut mapper = plan.unwrap().mapper();
    let context = Context::at(Timestamp::from_micros(0));
    let mut allocations = || {
        let before = COUNT.get();
        for _ in 0..10 {
            assert_eq!(mapper.map(message, &context).flatten().count(), 2);
        }
        COUNT.get() - before
    };
    assert!(allocations() > 0);
    assert_eq!(allocations(), 0);
}
