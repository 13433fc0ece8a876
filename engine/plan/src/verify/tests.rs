//! Each refusal, met by one change to a program that passes.

use edge_vocabulary::{Binary, Convolution, DType, Packing};

use super::*;
use crate::op::Map;
use crate::{Count, Counted, Dimension, GpuCode, Launch, Requirement, Shift, Stage};

const INPUT: u32 = 0;
const OUTPUT: u32 = 1;
const FIRST: u32 = 2;
const SECOND: u32 = 3;
const WEIGHTS: u32 = 4;
const BYTES: u64 = 64;
const COUNTED: Counted = Counted { axis: 0, count: 0 };
const SHIFT: Shift = Shift { count: 0, stride: 1 };

fn view(buffer: u32) -> Operand {
    Operand::of(buffer, &Layout::dense(DType::F32, &[16]))
}

fn half(buffer: u32, offset: i64) -> Operand {
    Operand { offset, dims: vec![8], ..view(buffer) }
}

fn copy(from: u32, to: u32) -> Step {
    Step::new(Op::Copy, vec![view(from)], vec![view(to)])
}

/// The input is copied through two buffers of the arena to the output.
fn valid() -> Program {
    let buffer = |region, offset| Buffer { region, port: 0, offset, bytes: BYTES };
    let plan = Plan {
        inputs: vec![view(INPUT)],
        outputs: vec![view(OUTPUT)],
        buffers: vec![
            buffer(Region::Input, 0),
            buffer(Region::Output, 0),
            buffer(Region::Arena, 0),
            buffer(Region::Arena, BYTES),
            buffer(Region::Weights, 0),
        ],
        counts: vec![Count::default()],
        steps: vec![copy(INPUT, FIRST), copy(FIRST, SECOND), copy(SECOND, OUTPUT)],
        arena_bytes: 2 * BYTES,
        ..Plan::default()
    };
    Program { inputs: vec![Port::default()], outputs: vec![Port::default()], plans: vec![plan], ..Program::default() }
}

/// As `valid`, with the whole arena the GPU's own.
fn valid_on_gpu() -> Program {
    let mut program = Program { gpu: Some(GpuCode::default()), ..valid() };
    program.plans[0].device_bytes = 2 * BYTES;
    for step in &mut program.plans[0].steps {
        step.launches = vec![Launch { blocks: 1, most_blocks: 1, ..Launch::default() }; 2];
    }
    program
}

fn changed(mut program: Program, change: impl FnOnce(&mut Plan)) -> Program {
    change(&mut program.plans[0]);
    program
}

#[track_caller]
fn assert_refused(program: Program, refusal: &str) {
    let message = verify(program, BYTES as usize).err().expect("it passed").to_string();
    assert!(message.ends_with(refusal), "{message}");
}

#[track_caller]
fn refuses(refusal: &str, change: impl FnOnce(&mut Plan)) {
    assert_refused(changed(valid(), change), refusal);
}

#[track_caller]
fn refuses_on_gpu(refusal: &str, change: impl FnOnce(&mut Plan)) {
    assert_refused(changed(valid_on_gpu(), change), refusal);
}

#[track_caller]
fn accepts(change: impl FnOnce(&mut Plan)) {
    verify(changed(valid(), change), BYTES as usize).unwrap();
}

#[test]
fn the_unchanged_programs_pass() {
    for program in [valid(), valid_on_gpu()] {
        assert_eq!(verify(program, BYTES as usize).unwrap().arena_floor_bytes(), 2 * BYTES as usize);
    }
}

#[test]
fn sizes_past_the_limits() {
    assert_refused(Program { plans: Vec::new(), ..valid() }, "it has no plans");
    assert_refused(Program { plans: vec![valid().plans.remove(0); MAX_PLANS + 1], ..valid() }, "too many plans");
    refuses("the arena is too large", |plan| plan.arena_bytes = MAX_BYTES + 1);
    refuses("too many steps", |plan| plan.steps.resize(MAX_NODES + 1, Step::new(Op::Copy, Vec::new(), Vec::new())));
    refuses("too many outputs", |plan| plan.steps[0].outputs = vec![view(FIRST); MAX_STEP_OUTPUTS + 1]);
}

#[test]
fn buffers_outside_their_regions() {
    refuses("a buffer leaves its region", |plan| plan.arena_bytes -= 1);
    refuses("a buffer leaves its region", |plan| plan.buffers[WEIGHTS as usize].bytes += 1);
    refuses("a buffer leaves its region", |plan| plan.buffers[FIRST as usize].offset = 0u64.wrapping_sub(BYTES));
    refuses("a buffer is misaligned", |plan| plan.buffers[FIRST as usize].offset = 4);
    for port in [INPUT, OUTPUT] {
        refuses("has a second buffer", |plan| plan.buffers.push(plan.buffers[port as usize]));
        refuses("does not start its region", |plan| plan.buffers[port as usize].offset = BYTES);
    }
}

#[test]
fn ports_that_differ_from_the_model() {
    assert_refused(Program { inputs: Vec::new(), ..valid() }, "other inputs or outputs than the model");
    assert_refused(Program { outputs: Vec::new(), ..valid() }, "other inputs or outputs than the model");
    let with_second_input =
        |view: Operand| changed(Program { inputs: vec![Port::default(); 2], ..valid() }, |plan| plan.inputs.push(view));
    assert_refused(with_second_input(Operand::default()), "has no buffer");
    assert_refused(with_second_input(view(FIRST)), "lies in another region");
    assert_refused(with_second_input(view(INPUT)), "has another's buffer");
    refuses("another type than the model's", |plan| plan.inputs[0].dtype = DType::I32);
    refuses("does not fill its region", |plan| plan.inputs[0].dims = vec![8]);
    refuses("has an offset", |plan| plan.outputs[0] = Operand { offset: 15, strides: vec![-1], ..view(OUTPUT) });
    refuses("is shifted", |plan| plan.outputs[0].shifts.push(SHIFT));
    refuses("no dimension of its capacity", |plan| plan.inputs[0].counted.push(COUNTED));
    refuses("a count that does not exist", |plan| plan.outputs[0].counted.push(Counted { axis: 0, count: 1 }));
    accepts(|plan| plan.outputs[0].counted.push(COUNTED));
}

#[test]
fn counts_that_do_not_exist() {
    for (left, right) in [(1, 0), (0, 1)] {
        let formula = Count { initial: 0, function: Some(Binary::Add), left, right };
        refuses("depends on a later one", |plan| plan.counts.push(formula));
    }
    refuses("it sets a count that does not exist", |plan| plan.steps[0].sets = Some(1));
    refuses("its guard does not exist", |plan| plan.steps[0].guard = Some(1));
    refuses("it writes a count that does not exist", |plan| plan.steps[0].op = Op::WriteCount(1));
}

#[test]
fn dimensions_without_one_source_and_one_range() {
    let ranged = || {
        changed(valid(), |plan| {
            plan.inputs[0].counted.push(COUNTED);
            plan.dimensions.push(Dimension { least: 1, most: 16, ..Dimension::default() });
        })
    };
    verify(ranged(), BYTES as usize).unwrap();
    let refuses = |refusal: &str, change: fn(&mut Plan)| assert_refused(changed(ranged(), change), refusal);
    refuses("no dimension of its capacity", |plan| plan.dimensions[0].most = 17);
    refuses("an empty range", |plan| plan.dimensions[0].least = 17);
    refuses("no input has a dimension", |plan| plan.inputs[0].counted.clear());
    refuses("a count has two sources", |plan| plan.seed = Some(0));
    refuses("a count has two sources", |plan| plan.steps[0].sets = Some(0));
    refuses("the seed has no count", |plan| plan.seed = Some(1));
    refuses("names what does not exist", |plan| plan.requirements.push(Requirement { count: 1, ..Default::default() }));
    refuses("names what does not exist", |plan| {
        plan.requirements.push(Requirement { dimensions: vec![1], ..Default::default() });
    });
    assert_refused(Program { plans: [ranged().plans, ranged().plans].concat(), ..ranged() }, "one of several");
}

#[test]
fn misshapen_operands() {
    let plain = || view(INPUT);
    let cases = [
        ("too many axes", Operand { dims: vec![1; 11], strides: vec![1; 11], ..plain() }),
        ("a stride for each axis", Operand { strides: Vec::new(), ..plain() }),
        ("too many elements", Operand { dims: vec![1 << 32], strides: vec![0], ..plain() }),
        ("too many elements", Operand { dims: vec![1 << 32; 2], strides: vec![0; 2], ..plain() }),
        ("a stride is out of range", Operand { dims: vec![1], strides: vec![i64::MIN], ..plain() }),
        ("starts before its buffer", Operand { offset: 14, strides: vec![-1], ..plain() }),
        ("leaves its buffer", Operand { offset: 1, ..plain() }),
        ("names no buffer", view(9)),
        ("an absent operand has counts", Operand { counted: vec![COUNTED], ..Operand::default() }),
        ("has a count that does not exist", Operand { counted: vec![Counted { axis: 0, count: 1 }], ..plain() }),
        ("a counted axis does not exist", Operand { counted: vec![Counted { axis: 1, count: 0 }], ..plain() }),
        ("a shift's count does not exist", Operand { shifts: vec![Shift { count: 1, stride: 1 }], ..plain() }),
    ];
    for (refusal, operand) in cases {
        refuses(refusal, |plan| plan.steps[0].inputs.push(operand.clone()));
        refuses(refusal, |plan| plan.steps[0].outputs.push(operand.clone()));
        refuses(refusal, |plan| plan.steps[0].workspace = Some(operand.clone()));
        refuses(refusal, |plan| convolve(&mut plan.steps[0], Packing::Panels, operand.clone()));
    }
}

fn convolve(step: &mut Step, packing: Packing, weights: Operand) {
    step.op = Op::Conv;
    let conv = Convolution { packing, ..Convolution::default() };
    step.stages.push(Stage { conv, weights: vec![weights], ..Stage::default() });
}

#[test]
fn stages_and_workspaces() {
    refuses("and nothing else, has stages", |plan| plan.steps[0].op = Op::Conv);
    refuses("and nothing else, has stages", |plan| plan.steps[0].stages.push(Stage::default()));
    refuses("overlaps the weights", |plan| convolve(&mut plan.steps[0], Packing::Panels, view(FIRST)));
    refuses("the workspace is not in the arena", |plan| plan.steps[0].workspace = Some(view(OUTPUT)));
    refuses("two outputs overlap", |plan| plan.steps[0].workspace = Some(view(FIRST)));
    refuses("overlaps an input", |plan| plan.steps[2].workspace = Some(view(SECOND)));
    accepts(|plan| plan.steps[0].workspace = Some(view(SECOND)));
    accepts(|plan| plan.steps[0].inputs = vec![view(INPUT); 100]);
}

#[test]
fn outputs_that_others_need() {
    refuses("an output is absent", |plan| plan.steps[0].outputs.push(Operand::default()));
    refuses("an output is read-only", |plan| plan.steps[0].outputs[0] = view(WEIGHTS));
    refuses("an output is read-only", |plan| plan.steps[1].outputs[0] = view(INPUT));
    refuses("overlaps itself", |plan| plan.steps[0].outputs[0].strides = vec![0]);
    refuses("two outputs overlap", |plan| plan.steps[0].outputs = vec![half(FIRST, 0), half(FIRST, 7)]);
    accepts(|plan| plan.steps[0].outputs = vec![half(FIRST, 0), half(FIRST, 8)]);
}

#[test]
fn an_output_takes_an_input_only_as_the_same_view_of_a_kind_that_allows_it() {
    const OVERLAP: &str = "an output overlaps an input";
    let map = |inputs, outputs| Step::new(Op::Map(Map::default()), inputs, outputs);
    let shifted = |offset| Operand { shifts: vec![SHIFT], ..half(FIRST, offset) };
    let with = |step: Step| move |plan: &mut Plan| plan.steps.insert(1, step);
    accepts(with(map(vec![view(FIRST)], vec![view(FIRST)])));
    accepts(with(map(vec![half(FIRST, 0)], vec![half(FIRST, 8)])));
    refuses(OVERLAP, with(copy(FIRST, FIRST)));
    refuses(OVERLAP, with(map(vec![half(FIRST, 0)], vec![half(FIRST, 1)])));
    refuses(OVERLAP, with(map(vec![shifted(0)], vec![half(FIRST, 8)])));
    refuses(OVERLAP, with(map(vec![half(FIRST, 8)], vec![shifted(0)])));
    refuses(OVERLAP, with(map(vec![view(FIRST)], vec![view(FIRST), view(SECOND)])));
    refuses(OVERLAP, with(Step { workspace: Some(view(FIRST)), ..map(vec![view(FIRST)], vec![view(SECOND)]) }));

    let layers = |inputs: [u32; 2], packings: &[Packing]| {
        let mut step = Step::new(Op::Conv, inputs.map(view).into(), vec![view(FIRST)]);
        packings.iter().for_each(|&packing| convolve(&mut step, packing, view(WEIGHTS)));
        step.stages[0].result = (packings.len() > 1).then(crate::Intermediate::default);
        step
    };
    accepts(with(layers([INPUT, FIRST], &[Packing::Panels])));
    refuses(OVERLAP, with(layers([FIRST, INPUT], &[Packing::Panels])));
    refuses(OVERLAP, with(layers([INPUT, FIRST], &[Packing::Depthwise])));
    refuses(OVERLAP, with(layers([INPUT, FIRST], &[Packing::Panels; 2])));
    let mut adds_last = layers([INPUT, FIRST], &[Packing::Panels]);
    adds_last.stages[0].conv.epilogue.residual_last = true;
    refuses(OVERLAP, with(adds_last));
}

#[test]
fn lifetimes_that_clash() {
    refuses("read before it is written", |plan| plan.steps.swap(0, 1));
    refuses("read before it is written", |plan| convolve(&mut plan.steps[0], Packing::Panels, view(SECOND)));
    refuses("alive together overlap", |plan| plan.buffers[SECOND as usize].offset = 0);
    refuses("alive together overlap", |plan| {
        plan.buffers.push(plan.buffers[FIRST as usize]);
        plan.steps[0].workspace = Some(view(5));
    });
}

#[test]
fn steps_that_do_not_suit_their_device() {
    refuses_on_gpu("larger than the arena", |plan| plan.device_bytes += 1);
    refuses("the GPU has memory but no code", |plan| plan.device_bytes = BYTES);
    assert_refused(
        changed(Program { gpu: None, ..valid_on_gpu() }, |plan| plan.device_bytes = 0),
        "there is no code for the GPU",
    );
    refuses_on_gpu("that the CPU cannot reach", |plan| plan.steps[0].launches.clear());
    refuses_on_gpu("only partly the GPU's own", |plan| plan.device_bytes -= 1);
    refuses_on_gpu("an operand leaves its buffer", |plan| {
        plan.steps[0].inputs[0] = Operand { dims: vec![17], counted: vec![COUNTED], ..view(INPUT) };
    });
    refuses_on_gpu("sets a count before its last graph", |plan| {
        plan.steps[0].sets = Some(0);
        plan.steps.last_mut().unwrap().guard = Some(0);
    });
    refuses_on_gpu("not before it in its segment", |plan| {
        plan.steps[0].awaits = Some(crate::Awaited { steps: vec![0] })
    });
    refuses_on_gpu("has no blocks", |plan| plan.steps[0].launches[0].blocks = 0);
    refuses_on_gpu("keeps subnormal numbers", |plan| plan.steps[0].keeps_subnormals = true);
    refuses_on_gpu("too many parts", |plan| plan.steps[0].launches[1].most_blocks = 0);
    refuses_on_gpu("too many parts", |plan| plan.steps[0].launches[1].blocks = MOST_LAUNCH_PARTS);
}

#[test]
fn derived_weights_are_checked_as_stored_ones_are() {
    let buffer = Buffer { region: Region::Weights, port: 0, offset: BYTES, bytes: BYTES };
    let check = |operand: &Operand, region_bytes| verify_derived_weights(operand, &buffer, region_bytes);
    let weights = view(WEIGHTS);
    assert_eq!(check(&weights, 2 * BYTES), Ok(BYTES as usize));
    assert_eq!(check(&weights, MAX_BYTES + 1), Err("the weights are too large"));
    assert_eq!(check(&weights, BYTES), Err("a buffer leaves its region"));
    assert_eq!(check(&Operand { offset: 1, ..weights.clone() }, 2 * BYTES), Err("an operand leaves its buffer"));
    assert_eq!(check(&Operand { counted: vec![COUNTED], ..weights }, 2 * BYTES), Err("the weights have counts"));
}

#[test]
fn a_run_checks_each_count_against_its_capacity() {
    let operand = Operand { counted: vec![COUNTED], ..view(INPUT) };
    assert_eq!(operand.counted_layout(&[16]).unwrap().dims, [16]);
    for count in [-1, 17] {
        assert_eq!(operand.counted_layout(&[count]), Err("a size is negative or above its capacity"));
    }
}

#[test]
fn every_part_of_a_step_survives_a_file() {
    let program = changed(valid_on_gpu(), |plan| {
        let step = &mut plan.steps[0];
        step.outputs.push(Operand { offset: -3, shifts: vec![SHIFT], counted: vec![COUNTED], ..view(SECOND) });
        step.workspace = Some(view(SECOND));
        step.guard = Some(0);
        convolve(step, Packing::Winograd4, view(WEIGHTS));
        convolve(step, Packing::Depthwise, view(WEIGHTS));
        step.stages[1].conv.window.pad = [0, -1, 2];
        step.stages[0].result =
            Some(crate::Intermediate { dtype: DType::F16, dims: vec![1, 1, 3, 4, 5], counted: Vec::new() });
        step.stages[1].is_max_pool = true;
    });
    let mut bytes = Vec::new();
    crate::file::write(&program, &[], &mut bytes).unwrap();
    assert_eq!(crate::file::read(&bytes, bytes.len()).unwrap().0, program);
}

fn marker(op: Op, trip: u32) -> Step {
    Step { sets: Some(trip), ..Step::new(op, Vec::new(), Vec::new()) }
}

/// As `valid`, with its second copy in a loop.
fn valid_with_loop() -> Program {
    changed(valid(), |plan| {
        plan.steps.insert(1, marker(Op::Loop(4), 0));
        plan.steps.insert(3, marker(Op::Repeat, 0));
    })
}

/// Puts loops of so many trips around the whole plan.
fn nest(plan: &mut Plan, depth: usize, trips: u32) {
    for _ in 0..depth {
        plan.steps.insert(0, marker(Op::Loop(trips), plan.counts.len() as u32));
        plan.steps.push(marker(Op::Repeat, plan.counts.len() as u32));
        plan.counts.push(Count::default());
    }
}

#[test]
fn loops_that_do_not_nest_or_may_not_end() {
    verify(changed(valid_with_loop(), |plan| nest(plan, 2, 1 << 14)), BYTES as usize).unwrap();
    let refuses = |refusal: &str, change: fn(&mut Plan)| assert_refused(changed(valid_with_loop(), change), refusal);
    refuses("a loop does not end", |plan| drop(plan.steps.remove(3)));
    refuses("has not begun", |plan| drop(plan.steps.remove(1)));
    refuses("does not count its trips", |plan| plan.steps[1].sets = None);
    refuses("count different trips", |plan| plan.steps[3].sets = None);
    refuses("count different trips", |plan| {
        nest(plan, 1, 2);
        plan.steps.swap(4, 6);
    });
    refuses("trips have another source", |plan| plan.steps[2].sets = Some(0));
    refuses("trips have another source", |plan| {
        nest(plan, 1, 2);
        plan.counts[1].function = Some(Binary::Add);
    });
    refuses("a count has two sources", |plan| plan.seed = Some(0));
    refuses("too many trips", |plan| nest(plan, 2, 1 << 15));
    refuses("nest too deeply", |plan| nest(plan, crate::limits::MAX_NESTING, 1));
    refuses_on_gpu("the GPU begins or ends a loop", |plan| {
        let launches = plan.steps[0].launches.clone();
        nest(plan, 1, 2);
        plan.steps.iter_mut().for_each(|step| step.launches.clone_from(&launches));
    });
}

#[test]
fn buffers_that_enter_or_leave_a_loop_live_through_it() {
    const PASSING: u32 = WEIGHTS + 1;
    for (position, neighbour) in [(3, FIRST), (2, SECOND)] {
        // It lies where the other does, at a time when only another trip has use for that one.
        let sharing = |plan: &mut Plan| {
            plan.buffers.push(plan.buffers[neighbour as usize]);
            plan.steps.insert(position, copy(INPUT, PASSING));
        };
        assert_refused(changed(valid_with_loop(), sharing), "two buffers that are alive together overlap");
        let mut without_loop = changed(valid_with_loop(), sharing);
        without_loop.plans[0].steps.retain(|step| step.op == Op::Copy);
        verify(without_loop, BYTES as usize).unwrap();
    }
}

#[test]
fn state_that_is_not_what_a_session_keeps() {
    const STATE: u32 = WEIGHTS + 1;
    let with_state = || {
        changed(Program { states: vec![Port::default()], ..valid() }, |plan| {
            plan.buffers.push(Buffer { region: Region::State, port: 0, offset: 0, bytes: BYTES });
            plan.states.push(Operand { counted: vec![COUNTED], ..view(STATE) });
            plan.dimensions.push(Dimension { most: 16, next: Some(0), ..Dimension::default() });
            plan.steps.push(copy(INPUT, STATE));
        })
    };
    verify(with_state(), BYTES as usize).unwrap();
    let refuses = |refusal: &str, change: fn(&mut Plan)| assert_refused(changed(with_state(), change), refusal);
    assert_refused(Program { states: Vec::new(), ..with_state() }, "other inputs or outputs than the model");
    assert_refused(Program { states: with_state().states, ..valid() }, "other inputs or outputs than the model");
    refuses("has a second buffer", |plan| plan.buffers.push(plan.buffers[STATE as usize]));
    refuses("does not fill its region", |plan| plan.buffers[STATE as usize].bytes += BYTES);
    refuses("another type than the model's", |plan| plan.states[0].dtype = DType::I32);
    refuses("a state is not row-major", |plan| plan.states[0].strides = vec![2]);
    refuses("is shifted", |plan| plan.states[0].shifts.push(SHIFT));
    refuses("no dimension of its capacity", |plan| plan.dimensions[0].most = 17);
    refuses("has no state, or no next value", |plan| plan.dimensions[0].next = Some(1));
    refuses("has no state, or no next value", |plan| plan.states[0].counted.clear());
    refuses("no input has a dimension", |plan| plan.dimensions[0].next = None);
    refuses("an output overlaps an input", |plan| plan.steps.push(copy(STATE, STATE)));
    let fixed = changed(with_state(), |plan| {
        plan.dimensions.clear();
        plan.states[0].counted.clear();
    });
    assert_refused(Program { plans: [&fixed.plans[..]; 2].concat(), ..fixed }, "with state is one of several");
}
