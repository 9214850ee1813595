//! The counters belong to the process, so this file holds one test.

use ferrax_runtime::ir::{Array, Combine, Cx, Result, primitives::TANH};
use ferrax_runtime::{from_ndarray, jit, stats, to_ndarray};
use ndarray::{Array2, Axis};

fn layer(cx: &Cx, x: Vec<Array>) -> Result<Vec<Array>> {
    let activations = cx.apply(&TANH, &[&cx.matmul(&x[0], &x[1])?])?;
    Ok(vec![cx.reduce(&activations, vec![1], Combine::Add)?])
}

#[test]
fn a_second_call_hits_the_cache_and_a_second_definition_compiles_nothing() -> Result<()> {
    let counts = || (stats().traces, stats().compiles, stats().cache_hits);
    let weights = Array2::from_shape_fn((5, 3), |(i, j)| (i as f32 - 2.0 * j as f32) / 7.0);
    let check = |f: &dyn Fn(&[_]) -> Result<Vec<_>>, rows: usize, scale: f32| -> Result<()> {
        let x = Array2::from_shape_fn((rows, 3), |(i, j)| scale * (i * j) as f32);
        let result = f(&[from_ndarray(x.view())?, from_ndarray(weights.t())?])?;
        let expected = x.dot(&weights.t()).mapv(f32::tanh).sum_axis(Axis(1)).into_dyn();
        let error =
            (to_ndarray::<f32>(&result[0])? - expected).fold(0.0f32, |worst, e| worst.max(e.abs()));
        assert!(error < 1e-5, "off by {error}");
        Ok(())
    };

    let first = jit(layer);
    check(&|x| first.call(x), 4, 0.1)?;
    assert_eq!(counts(), (1, 1, 0));
    check(&|x| first.call(x), 4, 0.3)?;
    assert_eq!(counts(), (1, 1, 1));
    check(&|x| first.call(x), 9, 0.1)?;
    assert_eq!(counts(), (2, 2, 1));
    let second = jit(layer);
    check(&|x| second.call(x), 4, 0.2)?;
    assert_eq!(counts(), (3, 2, 1));
    assert_eq!(stats().live_bytes, 0);
    Ok(())
}
