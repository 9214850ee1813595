//! Cards as a reader gets them: their text, and the pixels of their pictures.

use base64::Engine;
use ferrax_display::{HostArray, TypedSlice, array_html, key_html, symbol_html};

const MAGENTA: [u8; 4] = [232, 24, 232, 255];
const GREEN: [u8; 4] = [0, 184, 96, 255];
const ORANGE: [u8; 4] = [240, 88, 24, 255];
const BLUE: [u8; 4] = [24, 120, 240, 255];

fn try_card(shape: &[usize], elements: TypedSlice) -> Option<String> {
    array_html(&HostArray {
        dtype_name: "dtype",
        device: "cpu:0",
        shape,
        elements,
        placement: None,
    })
}

fn card(shape: &[usize], elements: TypedSlice) -> String {
    try_card(shape, elements).unwrap()
}

fn text(html: &str) -> String {
    html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect()
}

#[track_caller]
fn assert_says(html: &str, phrases: &[&str]) {
    let text = text(html);
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

struct Png {
    width: usize,
    height: usize,
    pixels: Vec<[u8; 4]>,
}

impl Png {
    /// The first picture whose alt text starts with `alt`.
    fn find(html: &str, alt: &str) -> Self {
        let mut tags = html.split("base64,").skip(1);
        let tag = tags.find(|tag| tag.contains(&format!("alt=\"{alt}"))).unwrap();
        let bytes = base64::prelude::BASE64_STANDARD.decode(tag.split('"').next().unwrap());
        let mut decoder = png::Decoder::new(std::io::Cursor::new(bytes.unwrap()));
        decoder.set_transformations(png::Transformations::ALPHA);
        let mut reader = decoder.read_info().unwrap();
        let mut data = vec![0; reader.output_buffer_size().unwrap()];
        let info = reader.next_frame(&mut data).unwrap();
        let pixels = data.as_chunks().0.to_vec();
        Self { width: info.width as usize, height: info.height as usize, pixels }
    }

    /// The pixel at fractions of the width and height.
    fn at(&self, x: f64, y: f64) -> [u8; 4] {
        self.pixels
            [(y * self.height as f64) as usize * self.width + (x * self.width as f64) as usize]
    }
}

fn noise(count: usize) -> Vec<u8> {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(7), step).map(|state| (state >> 56) as u8).take(count).collect()
}

#[test]
fn scalars_and_tiny_arrays_stay_plain_text() {
    assert_eq!(try_card(&[], TypedSlice::F32(&[1.0])), None);
    assert_eq!(try_card(&[4, 4], TypedSlice::U8(&[0; 16])), None);
    assert_says(
        &card(&[17], TypedSlice::U8(&[3; 17])),
        &["dtype[17] · 17 B · cpu:0", "all equal to 3"],
    );
}

#[test]
fn cards_without_values_are_a_header() {
    let empty = card(&[9, 0], TypedSlice::F32(&[]));
    assert_eq!(text(&empty), "dtype[9, 0] · empty · cpu:0");
    assert_says(&card(&[usize::MAX, 2, 0], TypedSlice::F32(&[])), &["empty"]);
    assert_says(&symbol_html("int8", &["2*n", "3"]), &["int8[2*n, 3] · Symbol"]);
    assert_eq!(
        text(&key_html("key<fry>", "cpu:0", &[256], 2048)),
        "key&lt;fry&gt;[256] · 2 KiB · cpu:0"
    );
}

#[test]
fn names_are_escaped() {
    let (name, elements) = ("<i a=\"&\">", TypedSlice::U8(&[0; 20]));
    let array = array_html(&HostArray {
        dtype_name: name,
        device: name,
        shape: &[20],
        elements,
        placement: None,
    });
    for html in [array.unwrap(), symbol_html(name, &[name])] {
        assert_eq!(html.matches("&lt;i a=&quot;&amp;&quot;&gt;").count(), 2);
        assert!(!html.contains(name));
    }
}

#[test]
fn statistics_and_bad_values_are_stated() {
    let mut values: Vec<f32> = (0..40).map(|i| if i % 2 == 0 { 0.1 } else { 2.1 }).collect();
    (values[13], values[14], values[20], values[39]) =
        (f32::NAN, f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
    assert_says(
        &card(&[5, 8], TypedSlice::F32(&values)),
        &[
            "2 NaN (5%), first at [1, 5]",
            "1 +inf at [2, 4]",
            "1 -inf at [4, 7]",
            "finite valuesmin 0.1max 2.1mean 1.1std 1",
        ],
    );
    let all_nan = card(&[2000], TypedSlice::F64(&[f64::NAN; 2000]));
    assert_says(&all_nan, &["2,000 NaN (100%), first at [0]"]);
    assert!(!text(&all_nan).contains("std"));
    assert_says(
        &card(&[20], TypedSlice::Bool(&[0, 1, 1, 1].repeat(5))),
        &["True 15 (75%)", "False 5 (25%)"],
    );
}

#[test]
fn corners_align_on_the_decimal_point() {
    let mut values = vec![0.0; 12 * 11];
    (values[0], values[11], values[22], values[10]) = (-120.5, 3.25, 2e-9, f64::NAN);
    values[131] = 7.0;
    let expected = "
            0       1       2  …       8       9      10
 0:  -120.5000  0.0000  0.0000  …  0.0000  0.0000   nan
 1:     3.2500  0.0000  0.0000  …  0.0000  0.0000  0.0000
 2:     2.0e-9  0.0000  0.0000  …  0.0000  0.0000  0.0000
 ⋮
 9:     0.0000  0.0000  0.0000  …  0.0000  0.0000  0.0000
10:     0.0000  0.0000  0.0000  …  0.0000  0.0000  0.0000
11:     0.0000  0.0000  0.0000  …  0.0000  0.0000  7.0000";
    assert_says(&card(&[12, 11], TypedSlice::F64(&values)), &[&expected[1..]]);
}

#[test]
fn digits_are_kept_where_they_differ() {
    let wide: Vec<u64> = (0..20).map(|i| u64::MAX - i).collect();
    assert_says(
        &card(&[20], TypedSlice::U64(&wide)),
        &[
            "min 18446744073709551596",
            "mean 18446744073709551605.5",
            "std 5.766",
            "0:  18446744073709551615  18446744073709551614",
        ],
    );
    let close: Vec<f64> = (0..20).map(|i| 1e9 + f64::from(i) / 1024.0).collect();
    assert_says(
        &card(&[20], TypedSlice::F64(&close)),
        &["mean 1000000000.009277", "0:  1000000000.00000  1000000000.00098"],
    );
    let small: Vec<f32> = (0..20).map(|i| i as f32 * 1.5e-7).collect();
    assert_says(&card(&[20], TypedSlice::F32(&small)), &["1.500e-7  3.000e-7"]);
    assert_says(
        &card(&[20], TypedSlice::C64(&[[1.5, -2.0]; 20])),
        &["1.5-2.0j", "magnitudesall equal to 2.5"],
    );
}

#[test]
fn heatmap_colours_diverge_about_zero() {
    let html = card(&[6, 4], TypedSlice::I8(&[-4, 0, 2, 4].repeat(6)));
    let png = Png::find(&html, "Heatmap of 6 rows and 4 columns");
    assert_eq!((png.width, png.height), (96, 144));
    let [low, zero, half, high] = [0.1, 0.4, 0.6, 0.9].map(|x| png.at(x, 0.5));
    assert_eq!([low, zero, high], [BLUE, [128, 128, 128, 26], ORANGE]);
    assert_eq!(half[3], 141);
    assert_says(&html, &["-4  4"]);
    let legend = Png::find(&html, "Colour scale");
    assert_eq!([0.0, 0.5, 0.99].map(|x| legend.at(x, 0.5)), [low, zero, high]);
}

#[test]
fn an_outlier_does_not_blank_a_heatmap() {
    let mut values = [-1.0, 1.0].repeat(200);
    values[399] = 1e9;
    let html = card(&[20, 20], TypedSlice::F32(&values));
    assert_eq!(Png::find(&html, "Heatmap").at(0.01, 0.01), BLUE);
    assert_says(&html, &["-1  ≥ 1"]);
}

#[test]
fn one_nan_survives_in_every_picture() {
    let mut values = vec![0.5_f32; 640 * 640 * 3];
    values[0] = 0.0;
    let middle = (320 * 640 + 320) * 3;
    values[middle] = f32::NAN;
    let picture = |shape: &[usize], alt| Png::find(&card(shape, TypedSlice::F32(&values)), alt);
    assert_eq!(picture(&[640, 640, 3], "RGB image").at(0.5, 0.5), MAGENTA);
    assert!(picture(&[640, 1920], "Heatmap").pixels.contains(&MAGENTA));
    assert!(picture(&[2, 614_400], "Heatmap").pixels.contains(&MAGENTA));
    assert!(picture(&[614_400, 2], "Heatmap").pixels.contains(&MAGENTA));
    assert_eq!(picture(&[values.len()], "Line").at(0.502, 0.5), MAGENTA);
}

#[test]
fn images_keep_their_colours() {
    let pixels: Vec<[u8; 4]> =
        (0..400_u32).map(|i| [(i / 20 * 12) as u8, (i % 20 * 12) as u8, 7, 200]).collect();
    let png = Png::find(&card(&[20, 20, 4], TypedSlice::U8(pixels.as_flattened())), "RGBA image");
    for (at, &pixel) in pixels.iter().enumerate() {
        assert_eq!(png.at((at % 20) as f64 / 20.0 + 0.02, (at / 20) as f64 / 20.0 + 0.02), pixel);
    }
    let html = card(&[6, 6, 3], TypedSlice::F32(&[1.0, 0.2, 0.0].repeat(36)));
    assert_eq!(Png::find(&html, "RGB image").at(0.5, 0.5), [255, 51, 0, 255]);
}

#[test]
fn a_line_and_its_histogram_follow_the_values() {
    let mut values = [vec![-1.0; 30], vec![1.0; 60]].concat();
    values[75] = f32::INFINITY;
    let html = card(&[90], TypedSlice::F32(&values));
    let line = Png::find(&html, "Line of 90 values between -1 and 1");
    let (top, bottom) = (8.5 / 288.0, 280.5 / 288.0);
    assert_eq!([line.at(0.2, bottom), line.at(0.6, top), line.at(0.832, 0.3)], [BLUE, BLUE, GREEN]);
    assert_ne!(line.at(0.2, top), BLUE);
    let bars = Png::find(&html, "Histogram from -1 to 1");
    assert_eq!([bars.at(0.01, 0.52), bars.at(0.97, 0.01)], [BLUE, ORANGE]);
    assert_eq!([bars.at(0.01, 0.46)[3], bars.at(0.5, 0.9)[3]], [0, 0]);
}

#[test]
fn noise_makes_a_small_repeatable_card() {
    let bytes = noise(600_000);
    let shapes: [&[usize]; 9] = [
        &[400],
        &[600_000],
        &[128, 128],
        &[700, 700],
        &[70, 8000],
        &[9, 64, 64],
        &[400, 500, 3],
        &[80, 80, 4],
        &[9, 32, 32, 3],
    ];
    for shape in shapes {
        let elements = TypedSlice::U8(&bytes[..shape.iter().product()]);
        let html = card(shape, elements);
        assert!(html.len() < 32_000, "{shape:?} takes {} bytes", html.len());
        assert_eq!(html, card(shape, elements));
        for stripped_or_fixed in ["<style", "<script", "<svg", "var(", "color:", " id="] {
            assert!(!html.contains(stripped_or_fixed));
        }
        assert_eq!(html.matches("<img").count(), html.matches(" alt=\"").count());
    }
}

#[test]
fn awkward_values_display_in_every_layout() {
    let awkward = [
        0.0,
        -0.0,
        5e-324,
        f64::MAX,
        f64::MIN,
        f64::NAN,
        f64::NEG_INFINITY,
        1.0,
        1.0 + f64::EPSILON,
    ];
    let shapes: [&[usize]; 5] = [&[17], &[2, 1, 9], &[5, 5, 3], &[2, 2, 2, 3], &[1, 6, 5, 2]];
    for (first, &a) in awkward.iter().enumerate() {
        for &b in &awkward[first..] {
            for shape in shapes {
                let count = shape.iter().product();
                let values: Vec<f64> = (0..count).map(|i| if i == 0 { a } else { b }).collect();
                let text = text(&card(shape, TypedSlice::F64(&values)));
                assert_eq!(text.contains("NaN"), a.is_nan() || b.is_nan(), "{text}");
                assert_eq!(text.contains("inf"), a.is_infinite() || b.is_infinite(), "{text}");
            }
        }
    }
}
