use std::fs;
use std::path::Path;

use ferrax_formats::Metadata;
use ferrax_formats::safetensors::{Reader, stage};
use ferrax_ir::host::{Alone, Host};
use ferrax_ir::{DType, Error, Shape, Type, Value};

fn every_dtype() -> Vec<(String, Value)> {
    let shapes: [&[usize]; 3] = [&[], &[3, 1], &[0, 2]];
    let mut arrays = Vec::new();
    for (dtype, sizes) in DType::ALL.into_iter().flat_map(|dtype| shapes.map(|s| (dtype, s))) {
        let ty = Type::new(dtype, Shape::of(sizes));
        let limit = if dtype == DType::Bool { 2 } else { 251 };
        let bytes: Vec<_> = (0..ty.bytes()).map(|i| ((i + arrays.len()) % limit) as u8).collect();
        arrays.push((ty.to_string(), Value::from_bytes(ty, &bytes).unwrap()));
    }
    arrays
}

fn save(path: &Path, arrays: &[(String, Value)]) {
    let metadata = Metadata::from([("note".into(), "é".into())]);
    stage(path, arrays, &metadata, &Alone).unwrap().commit().unwrap();
}

#[test]
fn every_dtype_comes_back_and_the_reference_reader_agrees() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/folder/w.safetensors");
    let arrays = every_dtype();
    save(&path, &arrays);

    let reader = Reader::open(&path).unwrap();
    assert_eq!(reader.metadata, Metadata::from([("note".into(), "é".into())]));
    let loaded = reader.read_all(&Alone).unwrap();
    let bytes = fs::read(&path).unwrap();
    let reference = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(loaded.len(), arrays.len());
    for (name, value) in &arrays {
        let (_, back) = loaded.iter().find(|(other, _)| other == name).unwrap();
        assert_eq!((back.ty(), back.as_bytes()), (value.ty(), value.as_bytes()));
        assert_eq!(Some(reference.tensor(name).unwrap().data()), value.as_bytes());
    }
}

#[test]
fn every_truncation_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.safetensors");
    save(&path, &every_dtype()[30..36]);
    let bytes = fs::read(&path).unwrap();
    for length in 0..bytes.len() {
        fs::write(&path, &bytes[..length]).unwrap();
        let message = Reader::open(&path).err().unwrap().to_string();
        assert!(message.contains("w.safetensors: the file is truncated"), "{message}");
    }
}

#[test]
fn an_interrupted_save_leaves_the_old_file_and_nothing_else() {
    struct Interrupts;
    impl Host for Interrupts {
        fn poll(&self) -> ferrax_ir::Result<()> {
            Err(Error::Runtime("stop".into()))
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.safetensors");
    save(&path, &every_dtype()[..2]);
    let old = fs::read(&path).unwrap();
    assert!(stage(&path, &every_dtype(), &Metadata::new(), &Interrupts).is_err());
    assert_eq!(fs::read(&path).unwrap(), old);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
