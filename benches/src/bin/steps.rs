//! Times each step of a model: `steps MODEL [--shape NAME=SHAPE] [--threads N] [--kernels NAME] [--precision fp16] [--top N]`.

use std::collections::BTreeMap;
use std::time::Instant;

use edge_benches::{best_time, fill_inputs, flag, kernels, peak_gflops};
use edge_compiler::ShapeSpec;
use edge_engine::{Options, PoolOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<_> = std::env::args().collect();
    let mut options = Options::default().kernels(kernels().name());
    for (name, shape) in words.windows(2).filter(|pair| pair[0] == "--shape").filter_map(|pair| pair[1].split_once('='))
    {
        options = options.shapes(name, &shape.parse::<ShapeSpec>()?.0);
    }
    if flag("--precision").is_some_and(|name| name == "fp16") {
        options = options.precision(edge_engine::Precision::Fp16);
    }
    let model = options.open(words.get(1).ok_or("name a model")?)?;
    let threads = flag("--threads").map_or(Ok(1), |count| count.parse())?;
    let mut session = model.session(&PoolOptions::default().threads(threads).build()?)?;
    fill_inputs(&mut session);
    session.run()?;

    let steps = model.steps();
    let mut samples = vec![Vec::new(); steps.len()];
    let best = best_time(1.0, || {
        let mut last = Instant::now();
        let _ = session
            .run_observed(&mut |step| samples[step].push(std::mem::replace(&mut last, Instant::now()).elapsed()));
    });
    // The lower quartile, since other work on the machine only ever adds time.
    let typical = |times: &mut Vec<std::time::Duration>| {
        times.sort();
        times[times.len() / 4].as_secs_f64()
    };
    let seconds: Vec<_> = samples.iter_mut().map(typical).collect();

    let (peak, mut order) = (peak_gflops(kernels())? * threads as f64, (0..steps.len()).collect::<Vec<_>>());
    if let Some(top) = flag("--top") {
        order.sort_by(|&a, &b| seconds[b].total_cmp(&seconds[a]));
        order.truncate(top.parse()?);
    }
    println!("step       us  of peak  kernel          depth  shape");
    for index in order {
        let step = &steps[index];
        let share = 2.0 * step.multiply_adds as f64 / seconds[index] / 1e7 / peak;
        let depth = step.multiply_adds / step.shape.iter().product::<usize>().max(1) as u64;
        let (time, node) = (seconds[index] * 1e6, step.nodes.last().map_or("", String::as_str));
        println!("{index:4} {time:8.1} {share:7.0}%  {:15} {depth:5}  {:?} {node:?}", step.kernel, step.shape);
    }
    let mut totals = BTreeMap::<_, (usize, f64)>::new();
    for (step, time) in steps.iter().zip(&seconds) {
        let total = totals.entry(step.kernel).or_default();
        *total = (total.0 + 1, total.1 + time);
    }
    for (kernel, (count, time)) in totals {
        println!("{kernel:15} {count:5} steps {:9.3} ms", time * 1e3);
    }
    let sum: f64 = seconds.iter().sum();
    println!("steps add up to {:.3} ms; best run {:.3} ms; peak {peak:.1} GFLOP/s", sum * 1e3, best * 1e3);
    Ok(())
}
