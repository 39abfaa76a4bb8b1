use std::path::{Path, PathBuf};

use rowcast::files::{Codec, FileFormat, FileLimit, FileSettings};

use super::{FileSink, Files, Place};
use crate::contract::{Fixture, suite};
use crate::model::Result;
use crate::sink::{Settings, Sink};

fn json_lines(place: Place) -> Files {
    let usual = Files::usual_settings();
    let file_settings = FileSettings { format: FileFormat::Jsonl, codec: Codec::None, ..usual };
    Files { place, file_settings, raw_csv: false, choice: "{}".to_owned() }
}

fn numbers_in(file: &[u8], column: &str) -> Vec<f64> {
    let rows = serde_json::Deserializer::from_slice(file).into_iter::<serde_json::Value>();
    rows.map(|row| row.unwrap()[column].as_f64().unwrap()).collect()
}

fn numbers_below(path: &Path, column: &str) -> Vec<f64> {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        entries.flat_map(|entry| numbers_below(&entry.unwrap().path(), column)).collect()
    } else if path.extension().is_some_and(|extension| extension == "jsonl") {
        numbers_in(&std::fs::read(path).unwrap(), column)
    } else {
        Vec::new()
    }
}

/// With a limit on files, they are staged and published in another way.
struct Folder<const HAS_LIMIT: bool>(PathBuf);

impl<const HAS_LIMIT: bool> Fixture for Folder<HAS_LIMIT> {
    fn new(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    fn open(&self, settings: &Settings) -> Result<Box<dyn Sink>> {
        let mut files = json_lines(Place::Folder(self.0.clone()));
        files.file_settings.cap = HAS_LIMIT.then_some(FileLimit { files: 5, drops_oldest: false });
        Ok(Box::new(FileSink::open(&files, &self.0, settings)?))
    }

    fn numbers(&self, column: &str) -> Vec<f64> {
        numbers_below(&self.0, column)
    }
}

suite!(Folder<false>);

mod limited {
    super::suite!(super::Folder<true>);
}

#[cfg(feature = "cloud")]
mod bucket {
    use std::sync::Arc;

    use object_store::memory::InMemory;
    use object_store::{ObjectStore, ObjectStoreExt};

    use super::*;
    use crate::sink::bucket::{Access, Address, Bucket};

    struct Memory {
        objects: Arc<InMemory>,
        state: PathBuf,
    }

    async fn objects_below(store: &InMemory) -> Vec<bytes::Bytes> {
        let mut objects = Vec::new();
        let mut folders = vec![object_store::path::Path::from("")];
        while let Some(folder) = folders.pop() {
            let listed = store.list_with_delimiter(Some(&folder)).await.unwrap();
            folders.extend(listed.common_prefixes);
            for object in listed
                .objects
                .into_iter()
                .filter(|object| object.location.extension() == Some("jsonl"))
            {
                objects.push(store.get(&object.location).await.unwrap().bytes().await.unwrap());
            }
        }
        objects
    }

    impl Fixture for Memory {
        fn new(folder: &Path) -> Self {
            Self { objects: Arc::default(), state: folder.to_owned() }
        }

        fn open(&self, settings: &Settings) -> Result<Box<dyn Sink>> {
            let address = Address::parse("s3://lake/raw")?.unwrap();
            let access = Access {
                instance_credentials: false,
                retry_for: Default::default(),
                is_stopping: Arc::default(),
            };
            let bucket = Bucket::over(Box::new(Arc::clone(&self.objects)), &address, access)?;
            let files = json_lines(Place::Bucket(Arc::new(bucket)));
            Ok(Box::new(FileSink::open(&files, &self.state, settings)?))
        }

        fn numbers(&self, column: &str) -> Vec<f64> {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let objects = runtime.block_on(objects_below(&self.objects));
            objects.iter().flat_map(|object| numbers_in(object, column)).collect()
        }
    }

    suite!(Memory);
}
