use edge_engine::tooling::Health;

use super::super::Trial;
use super::*;

/// Twenty equal layers and a small tail, on a machine at full speed.
fn healthy() -> Profile {
    let layer = |index: usize| Step {
        nodes: vec![format!("layer{index}")],
        class: "convolution",
        precision: "fp32",
        device: "cpu",
        time_ms: 1.0,
        roofline_ms: 0.8,
        multiply_adds: u64::from(index < 20),
        ..Step::default()
    };
    let [clock, allowed_clock, top_clock] = [Some(2000); 3];
    let health = Health { governor: Some("schedutil".into()), clock, allowed_clock, top_clock, ..Health::default() };
    let steps = (0..21).map(layer).collect();
    Profile {
        device: "cpu",
        precision: "fp32",
        threads: 4,
        batch: 4,
        latency_ms: 21.0,
        steps,
        health,
        ..Profile::default()
    }
}

fn slow_down(step: &mut Step, time_ms: f64) {
    step.time_ms = time_ms;
    step.roofline_ms = 0.8 * time_ms;
}

/// Makes a few layers three times as slow as their roofline.
fn reshape(profile: &mut Profile, groups: usize, group_outputs: usize, padded_share: f64) {
    for step in &mut profile.steps[..4] {
        step.filter = Some(FilterDetails { groups, group_outputs, padded_share });
        step.roofline_ms = step.time_ms / 3.0;
    }
}

fn trial(profile: &mut Profile, change: Change, latency_ms: f64) {
    profile.trials.push(Trial { change, flags: String::new(), latency_ms });
}

fn findings_after(change: impl Fn(&mut Profile)) -> Vec<Finding> {
    let mut profile = healthy();
    change(&mut profile);
    let total = profile.steps_ms();
    profile.steps.iter_mut().for_each(|step| step.share = step.time_ms / total);
    find(&profile)
}

#[test]
fn each_finding_is_raised_by_its_fault_and_not_by_a_near_miss() {
    type Fault = fn(&mut Profile, f64);
    let faults: [(&str, Fault, f64, f64); 16] = [
        ("tiny weights", |p, share| p.steps[3].tiny_weights = share as f32, 0.11, 0.09),
        ("a few layers dominate", |p, time| p.steps[..2].iter_mut().for_each(|step| slow_down(step, time)), 10.0, 3.0),
        (
            "a step is far below its roofline",
            |p, least| (p.steps[1].time_ms, p.steps[1].roofline_ms) = (3.0, least),
            0.2,
            0.6,
        ),
        ("layers have few output channels", |p, outputs| reshape(p, 1, outputs as usize, 0.0), 1.0, 8.0),
        ("layers have small groups", |p, outputs| reshape(p, 4, outputs as usize, 0.0), 16.0, 1.0),
        ("a dilation is wide for its input", |p, share| reshape(p, 1, 64, share), 0.6, 0.3),
        ("post-processing dominates", |p, time| slow_down(&mut p.steps[20], time), 20.0, 5.0),
        (
            "steps are off the GPU",
            |p, count| {
                p.device = "cuda";
                p.steps[count as usize..].iter_mut().for_each(|step| step.device = "cuda");
            },
            5.0,
            1.0,
        ),
        (
            "the INT8 model keeps leaving 8 bits",
            |p, every| {
                p.precision = "int8";
                p.steps
                    .iter_mut()
                    .enumerate()
                    .filter(|(index, _)| index % every as usize > 0)
                    .for_each(|(_, step)| step.precision = "int8");
            },
            3.0,
            8.0,
        ),
        ("the batch gains nothing", |p, time| trial(p, Change::BatchOfOne, time), 5.0, 7.0),
        ("threads do not help", |p, time| trial(p, Change::OneThread, time), 21.5, 40.0),
        ("something else has the cores", |p, share| p.lost_share = share, 0.5, 0.05),
        ("a slow governor", |p, clock| p.health.clock = Some(clock as u32), 600.0, 1800.0),
        ("a low power mode", |p, top| p.health.top_clock = Some(top as u32), 3000.0, 2100.0),
        ("thermal throttling", |p, flag| p.health.is_throttled = flag > 0.0, 1.0, 0.0),
        ("a debug build", |p, flag| p.is_debug_build = flag > 0.0, 1.0, 0.0),
    ];
    for (title, fault, bad, fine) in faults {
        let titles = |level: f64| {
            findings_after(|profile| fault(profile, level)).iter().map(|finding| finding.title).collect::<Vec<_>>()
        };
        assert_eq!((titles(bad), titles(fine)), (vec![title], vec![]));
    }
}

#[test]
fn only_an_onnx_file_is_sent_to_the_quantizer() {
    for is_compiled in [false, true] {
        let findings = findings_after(|profile| {
            profile.is_compiled = is_compiled;
            profile.steps[..2].iter_mut().for_each(|step| slow_down(step, 10.0));
        });
        assert_eq!(findings[0].command.contains("quantize"), !is_compiled);
    }
}

#[test]
fn the_largest_comes_first_with_its_layers_and_a_command_that_a_shell_takes() {
    let findings = findings_after(|profile| {
        profile.model = "it's mine.onnx".into();
        profile.steps[3].tiny_weights = 0.5;
        slow_down(&mut profile.steps[20], 30.0);
    });
    assert!(findings[0].title == "post-processing dominates" && findings[1].nodes == ["layer3"]);
    assert_eq!(findings[0].command, r"edge-run inspect 'it'\''s mine.onnx'");
}
