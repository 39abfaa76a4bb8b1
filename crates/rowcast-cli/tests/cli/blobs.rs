use image::{ColorType, DynamicImage};
use serde_json::{Value, json};

use crate::support::{Sandbox, policy};

/// The MD5 of `hay`.
const HAY: &str = "4982b37aa4ff1d1761d9567323d2cf38";

fn encoded(pixels: &Value, extension: &str) -> DynamicImage {
    let schema =
        format!(r#""f": {{"type": "blob", "apply": "opencv", "extension": "{extension}"}}"#);
    let sandbox = Sandbox::with(&policy(&schema, ""), json!({"f": pixels}).to_string());
    let rows = sandbox.run("map p.json in.jsonl -f rows --blobs out", 0).lines();
    image::open(sandbox.path("out").join(rows[0]["f"].as_str().unwrap())).unwrap()
}

#[test]
fn opencv_pixels_become_real_images_with_bgr_turned_to_rgb() {
    for extension in ["png", "bmp"] {
        let image = encoded(
            &json!([
                [[255, 0, 0], [1, 2, 3], [0, 0, 255]],
                [[9, 9, 9], [300, -5, 127.5], [0, 0, 0]]
            ]),
            extension,
        );
        assert_eq!((image.width(), image.height()), (3, 2));
        assert_eq!(
            image.to_rgb8().into_raw(),
            [0, 0, 255, 3, 2, 1, 255, 0, 0, 9, 9, 9, 128, 0, 255, 0, 0, 0]
        );
        assert_eq!(
            encoded(&json!("[[[1, 2, 3, 4]]]"), extension).to_rgba8().into_raw(),
            [3, 2, 1, 4]
        );
    }
    let grey = encoded(&json!([[0, 200]]), "png");
    assert_eq!((grey.color(), grey.as_bytes()), (ColorType::L8, [0, 200].as_slice()));
    for blue in [json!([250, 10, 10]), json!([250, 10, 10, 255])] {
        let photo = encoded(&json!(vec![vec![blue; 8]; 8]), "jpeg").to_rgb8();
        assert!(photo.pixels().all(|pixel| {
            pixel.0.iter().zip([10, 10, 250]).all(|(got, wanted)| got.abs_diff(wanted) < 6)
        }));
    }
}

#[test]
fn a_store_keeps_a_blob_once_and_rejects_other_bytes_under_its_name() {
    let schema = r#""f": {"type": "blob", "root": true, "apply": "base64decoding", "extension": "txt"}, "n": {"type": "int"}"#;
    let sandbox = Sandbox::with(
        &policy(schema, r#""readings": "r""#),
        r#"{"f":"aGF5","r":[{"n":1},{"n":2}]}"#,
    );
    let name = format!("{HAY}.txt");
    let path = format!("rowcast-data/blobs/{HAY}.txt");
    sandbox.write("rowcast-data/blobs/.rowcast-tmp-1-0", "h").run("run p.json in.jsonl", 0);
    assert_eq!(
        (sandbox.list("rowcast-data/blobs"), sandbox.read(&path)),
        (vec![name.clone()], "hay".to_owned())
    );
    assert_eq!(sandbox.column("d", "SELECT f FROM t"), json!([name, name]));

    sandbox.write(&path, "hat").run("run p.json < in.jsonl", 1).says("2 rejected: bad-blob");
    sandbox.run("rejects replay p.json --blobs moved", 0);
    assert_eq!(
        (sandbox.read(&path), sandbox.read(&format!("moved/{name}"))),
        ("hat".to_owned(), "hay".to_owned())
    );
}

#[test]
fn no_row_names_a_blob_that_could_not_be_written() {
    let sandbox = Sandbox::with(&policy(r#""f": {"type": "blob"}"#, ""), r#"{"f":"hay"}"#);
    sandbox
        .write("rowcast-data/blobs", "a file in the folder's place")
        .run("run p.json in.jsonl", 2)
        .says("cannot write");
    assert!(!sandbox.path("rowcast-data/d.db").exists());
    sandbox.run("run p.json in.jsonl --blobs elsewhere", 0);
    assert_eq!(sandbox.column("d", "SELECT f FROM t"), json!([HAY]));
}
