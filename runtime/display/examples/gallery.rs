//! Prints a page of cards of every kind, and each card's size and time on standard error.
//!
//! `cargo run --release -p ferrax-display --example gallery > gallery.html`

use std::time::Instant;

use ferrax_display::{HostArray, TypedSlice, array_html, key_html, symbol_html};

/// Repeatable values, close to a standard normal distribution.
fn noise(count: usize) -> Vec<f32> {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut next = move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        let sum: f32 = state.to_le_bytes().into_iter().map(f32::from).sum();
        (sum - 1020.0 + (state % 1009) as f32 / 1009.0 - 0.5) / 209.0
    };
    (0..count).map(|_| next()).collect()
}

fn table<T>(rows: usize, columns: usize, value: impl Fn(f32, f32) -> T) -> Vec<T> {
    (0..rows * columns).map(|at| value((at / columns) as f32, (at % columns) as f32)).collect()
}

fn show(title: &str, dtype_name: &str, shape: &[usize], elements: TypedSlice) {
    let array = HostArray { dtype_name, device: "cpu:0", shape, elements, placement: None };
    let mut html = String::new();
    let times = (0..7).map(|_| {
        let start = Instant::now();
        html = array_html(&array).expect("no array here is tiny");
        start.elapsed()
    });
    let best = times.min().unwrap_or_default().as_secs_f64() * 1e3;
    eprintln!(
        "{title:24} {dtype_name:10} {:20} {best:6.1} ms {:6} bytes",
        format!("{shape:?}"),
        html.len()
    );
    println!("<section><h4>{title}</h4>{html}</section>");
}

fn floats(title: &str, shape: &[usize], values: &[f32]) {
    show(title, "float32", shape, TypedSlice::F32(&values[..shape.iter().product()]));
}

fn main() {
    println!("<!doctype html><meta charset=\"utf-8\"><title>ferrax arrays</title>");
    let mut normal = noise(1 << 24);
    floats("Large", &[4096, 4096], &normal);
    floats("Weights", &[784, 128], &normal);
    floats("Small", &[6, 8], &normal);
    floats("Waves", &[300, 400], &table(300, 400, |y, x| (x / 30.0).sin() * (y / 45.0).cos()));
    let mut loss =
        table(1, 2000, |_, x| 2.3 * (-x / 400.0).exp() + 0.3 + normal[x as usize] / 20.0);
    loss[1500] = f32::NAN;
    loss[1700] = f32::INFINITY;
    floats("Loss", &[2000], &loss);
    floats("Short", &[24], &normal);
    floats("Signal", &[300], &table(1, 300, |_, x| (x / 9.0).sin() * (-x / 150.0).exp()));
    floats("Long", &[1 << 24], &normal);
    floats("Tall", &[1 << 23, 2], &normal);
    floats("Wide", &[3, 1 << 22], &normal);
    floats("Field", &[48, 48, 3], &normal);
    floats(
        "Mask",
        &[64, 64],
        &table(64, 64, |y, x| if x > y { f32::NEG_INFINITY } else { (x - y) / 8.0 }),
    );
    let relu: Vec<f32> = normal[..1 << 15].iter().map(|x| x.max(0.0)).collect();
    floats("ReLU", &[64, 512], &relu);

    let shade = |y: f32, x: f32| {
        [x / 640.0, 0.5 + ((x - 300.0).hypot(y - 200.0) / 25.0).sin() / 2.0, y / 480.0]
    };
    floats("Image", &[480, 640, 3], table(480, 640, shade).as_flattened());
    let sprites = table(320, 32, |y, x| {
        shade(y % 32.0 * 15.0, (x * 20.0 + y) % 640.0).map(|v| (v * 255.0) as u8)
    });
    show("Images", "uint8", &[10, 32, 32, 3], TypedSlice::U8(sprites.as_flattened()));
    let snow: Vec<u8> = normal[..1 << 18].iter().map(|x| x.to_bits() as u8).collect();
    show("Static", "uint8", &[256, 256, 4], TypedSlice::U8(&snow));

    normal[5_000_000] = f32::NAN;
    floats("One NaN", &[4096, 4096], &normal);
    floats("Slices", &[64, 8, 128, 128], &normal);
    normal[700] = f32::NAN;
    normal[40] = 1e6;
    floats("Small slices, outlier", &[20, 8, 8], &normal);
    floats("All NaN", &[4096, 4096], &vec![f32::NAN; 1 << 24]);
    floats("Ones", &[32, 32], &[1.0; 1024]);
    floats("Zeros", &[100], &[0.0; 100]);

    show("Triangle", "bool", &[20, 20], TypedSlice::Bool(&table(20, 20, |y, x| u8::from(x <= y))));
    let labels: Vec<i32> = snow[..200].iter().map(|&byte| i32::from(byte % 10)).collect();
    show("Labels", "int32", &[200], TypedSlice::I32(&labels));
    let stamps: Vec<u64> = (0..100).map(|i| u64::MAX - i * i).collect();
    show("Wide integers", "uint64", &[100], TypedSlice::U64(&stamps));
    let huge = table(12, 12, |y, x| f64::from((x - y) / 11.0) * f64::MAX);
    show("Huge", "float64", &[12, 12], TypedSlice::F64(&huge));
    let close = table(12, 12, |y, x| 1e9 + f64::from(x * y) * 1e-4);
    show("Close together", "float64", &[12, 12], TypedSlice::F64(&close));
    let spiral = table(40, 40, |y, x| [(x / 5.0).cos() * y, (x / 7.0).sin() * y]);
    show("Complex", "complex64", &[40, 40], TypedSlice::C64(&spiral));
    floats("Empty", &[0, 3], &[]);
    println!("<section><h4>Symbol</h4>{}</section>", symbol_html("float32", &["batch", "128"]));
    println!("<section><h4>Keys</h4>{}</section>", key_html("key<fry>", "cpu:0", &[8], 64));
}
