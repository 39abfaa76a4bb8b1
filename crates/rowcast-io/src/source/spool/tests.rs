use std::io::Write;

use rowcast::Timestamp;

use super::*;
use crate::model::Routing;
use crate::source::{Next, Source, Start};

/// A header, a kind, a time, three lengths, a topic of one byte, a tag, and the body.
const RECORD_BYTES: u64 = 16 + 1 + 8 + 12 + 1 + 1 + 100;

fn open(state: &Path, limit: u64) -> Arc<Spool> {
    Spool::open(&state.join("spool"), 1, limit, |_| {}).unwrap()
}

fn append(spool: &Spool, numbers: &[u8]) -> Result<u64> {
    let message = |&number: &u8| Message {
        topic: Some("t".into()),
        routing: Routing { dbms: None, table: Some(String::new()) },
        ..Message::new(
            &"".into(),
            Content::Body(Default::default()),
            vec![number; 100].into(),
            Timestamp::from_micros(number.into()),
        )
    };
    spool.append(&Vec::from_iter(numbers.iter().map(message)), false)
}

/// The number of each message.
fn read(spool: &Arc<Spool>) -> Vec<u8> {
    let mut reader = SpoolReader::new(spool, 0, "", Start::default());
    let mut numbers = Vec::new();
    spool.close(None);
    while let Next::Chunk(chunk) = reader.next().unwrap() {
        for message in chunk.messages {
            assert_eq!(message.bytes, vec![message.received.as_micros() as u8; 100]);
            assert_eq!(message.routing.table.as_deref(), Some(""));
            numbers.push(message.bytes[0]);
        }
        reader.release_all();
    }
    numbers
}

fn last_path(spool: &Spool) -> PathBuf {
    locked(&spool.extent).segments.back().unwrap().path(&spool.folder)
}

#[test]
fn it_is_bounded_and_survives_a_torn_end() {
    let state = tempfile::tempdir().unwrap();
    let spool = open(state.path(), 1000);
    let taken = (0..20).take_while(|&number| append(&spool, &[number]).is_ok()).count();
    assert_eq!(taken as u64, 1000 / RECORD_BYTES);
    let mut torn = Vec::new();
    let message = Message::new(
        &"".into(),
        Content::Body(Default::default()),
        vec![9; 100].into(),
        Timestamp::from_micros(9),
    );
    segment::put(&message, locked(&spool.extent).end, &mut torn);
    File::options().append(true).open(last_path(&spool)).unwrap().write_all(&torn[..50]).unwrap();

    let spool = open(state.path(), 2000);
    append(&spool, &[7]).unwrap();
    assert_eq!(read(&spool), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(spool.remove_if_stored(), 0);
    assert_eq!(state.path().read_dir().unwrap().count(), 0);
}

#[test]
fn any_flipped_bit_costs_its_record_alone() {
    for at in 0..3 * RECORD_BYTES as usize {
        let state = tempfile::tempdir().unwrap();
        let spool = open(state.path(), 1 << 20);
        append(&spool, &[0, 1, 2]).unwrap();
        let path = last_path(&spool);
        let mut bytes = fs::read(&path).unwrap();
        bytes[at] ^= 1 << (at % 8);
        fs::write(&path, &bytes).unwrap();

        let damaged = at / RECORD_BYTES as usize;
        let others: Vec<_> = (0..3).filter(|&number| usize::from(number) != damaged).collect();
        assert_eq!(read(&open(state.path(), 1 << 20)), others, "byte {at}");
        let aside = disk::named_like(state.path(), "_rowcast.damaged-");
        let record = bytes.chunks(RECORD_BYTES as usize).nth(damaged).unwrap();
        assert_eq!(fs::read(&aside[0]).unwrap(), record);
    }
}
