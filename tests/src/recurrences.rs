//! Seeded recurrences, each of which can be written as a loop, as a model with state, or unrolled.

use crate::*;

pub const SIDE: usize = 4;

/// Two square matrices, and a list of rows that may grow.
pub type Carried = [String; 3];

fn scalar(w: &mut Writer, value: i64) -> String {
    w.constant(DType::I64, &[], &[value])
}

/// Gives a node of several results their names.
pub fn results<const N: usize>(w: &mut Writer) -> [String; N] {
    let node = w.graph.node.last_mut().expect("there is a node");
    let names = std::array::from_fn(|index| format!("{}.{index}", node.name));
    node.output = names.to_vec();
    names
}

/// A writer for a loop's body, the names of its trip and its condition, and those of what it carries.
pub fn body<const N: usize>(w: &mut Writer) -> (Writer, [String; 2], [String; N]) {
    let mut body = w.branch();
    let mut input = || {
        let name = body.fresh("carried");
        body.input(&name, DType::F32, &[])
    };
    let first = [input(), input()];
    let carried = [(); N].map(|()| input());
    (body, first, carried)
}

fn operation(w: &mut Writer, random: &mut Rng, trip: &str, list: &str, [x, y]: [&String; 2]) -> String {
    match random.u8(..9) {
        0 => node!(w, "Tanh", [node!(w, "MatMul", [x, Tensor::random(random, &[SIDE; 2], 1.0).store(w)])]),
        1 => node!(w, "Sin", [node!(w, "Sub", [x, node!(w, "Abs", [y])])]),
        2 => node!(w, "Transpose", [x]),
        3 => node!(w, "Gather", [x, w.integers(&[3, 2, 1, 0])]),
        4 => {
            let place = node!(w, "Reshape", [node!(w, "Mod", [trip, scalar(w, SIDE as i64)]), w.integers(&[1, 1])]);
            let row =
                if random.bool() { node!(w, "Gather", [y, w.integers(&[1])]) } else { w.floats(&[1, 4], &[0.5; SIDE]) };
            node!(w, "ScatterND", [x, place, row])
        }
        5 => {
            let scores = node!(w, "MatMul", [x, node!(w, "Transpose", [list])]);
            node!(w, "MatMul", [node!(w, "Softmax", [scores]), list])
        }
        6 => node!(w, "Cos", [node!(w, "Add", [x, node!(w, "ReduceSum", [list, w.integers(&[0])])])]),
        7 => {
            let [mut odd, mut even] = [w.branch(), w.branch()];
            let negated = node!(odd, "Neg", [x]);
            odd.output(&negated);
            even.output(y);
            let is_odd = node!(w, "Cast", [node!(w, "Mod", [trip, scalar(w, 2)])], to = Int(9));
            node!(w, "If", [is_odd], then_branch = Graph(odd.graph), else_branch = Graph(even.graph))
        }
        _ => {
            let (mut inner, [_, going], [sum]) = body(w);
            let next = node!(inner, "Tanh", [node!(inner, "Add", [sum, y])]);
            [going, next].iter().for_each(|result| inner.output(result));
            node!(w, "Loop", [node!(w, "Mod", [trip, scalar(w, 3)]), "", x], body = Graph(inner.graph))
        }
    }
}

/// One trip: what it hands on, and a square matrix besides.
pub fn step(w: &mut Writer, seed: u64, trip: &str, [a, b, list]: Carried) -> (Carried, String) {
    let random = &mut Rng::with_seed(seed);
    let mut squares = vec![a, b];
    let choose = |random: &mut Rng, squares: &[String]| squares[random.usize(..squares.len())].clone();
    for _ in 0..random.usize(..6) {
        let [x, y] = [(); 2].map(|()| choose(random, &squares));
        squares.push(operation(w, random, trip, &list, [&x, &y]));
    }
    let row = node!(w, "Gather", [choose(random, &squares), w.integers(&[2])]);
    let list = match random.u8(..4) {
        0 => node!(w, "Concat", [row, list], axis = Int(0)),
        1 => node!(w, "Slice", [node!(w, "Concat", [list, row], axis = Int(0)), w.integers(&[-3]), w.integers(&[99])]),
        _ => node!(w, "Concat", [list, row], axis = Int(0)),
    };
    for _ in 0..random.usize(..3) {
        let [x, y] = [(); 2].map(|()| choose(random, &squares));
        squares.push(operation(w, random, trip, &list, [&x, &y]));
    }
    let [a, b, extra] = [(); 3].map(|()| node!(w, "Identity", [choose(random, &squares)]));
    ([a, b, list], extra)
}

/// The inputs of [`looped`] and [`unrolled`].
fn start() -> (Writer, Carried) {
    let mut w = Writer::default();
    let carried =
        [("a", SIDE), ("b", SIDE), ("list", 1)].map(|(name, rows)| w.input(name, DType::F32, &signed(&[rows, SIDE])));
    (w, carried)
}

/// Makes as many trips as its last input says, or else `most`. It gives what it carries, and the stack of the other matrices.
pub fn looped(seed: u64, most: i64) -> Vec<u8> {
    let (mut w, [a, b, list]) = start();
    let trips = node!(w, "Cast", [w.input("trips", DType::F32, &[])], to = Int(7));
    let (mut inner, [trip, going], carried) = body(&mut w);
    let (next, extra) = step(&mut inner, seed, &trip, carried);
    let most = scalar(&mut w, most);
    let (most, starts, goes_on) = if seed.is_multiple_of(2) {
        (node!(w, "Min", [trips, most]), String::new(), going)
    } else {
        let made = node!(inner, "Add", [trip, scalar(&mut inner, 1)]);
        (most, node!(w, "Less", [scalar(&mut w, 0), trips]), node!(inner, "Less", [made, trips]))
    };
    [goes_on].iter().chain(&next).chain([&extra]).for_each(|result| inner.output(result));
    node!(w, "Loop", [most, starts, a, b, list], body = Graph(inner.graph));
    let outputs = results::<4>(&mut w);
    finish(w, &outputs.each_ref().map(String::as_str))
}

pub fn unrolled(seed: u64, trips: usize) -> Vec<u8> {
    let (mut w, mut carried) = start();
    let mut stack = w.floats(&signed(&[0, SIDE, SIDE]), &[]);
    for trip in 0..trips {
        let trip = scalar(&mut w, trip as i64);
        let (next, extra) = step(&mut w, seed, &trip, carried);
        stack = node!(w, "Concat", [stack, node!(w, "Unsqueeze", [extra, w.integers(&[0])])], axis = Int(0));
        carried = next;
    }
    finish(w, &[&carried[0], &carried[1], &carried[2], &stack])
}

/// Takes `old.0`, `old.1`, `old.2` and the trip, and gives `new.0`, `new.1`, `new.2` and the other matrix. The list's length is
/// `free1`.
pub fn one_trip(seed: u64) -> Vec<u8> {
    let mut w = Writer::default();
    let side = SIDE as i64;
    let carried =
        [("old.0", side), ("old.1", side), ("old.2", -1)].map(|(name, rows)| w.input(name, DType::F32, &[rows, side]));
    let trip = node!(w, "Cast", [w.input("trip", DType::F32, &[])], to = Int(7));
    let (next, extra) = step(&mut w, seed, &trip, carried);
    for (index, next) in next.iter().enumerate() {
        node!(w, "Identity", [next]);
        w.graph.node.last_mut().expect("it was just added").output = vec![format!("new.{index}")];
    }
    finish(w, &["new.0", "new.1", "new.2", &extra])
}
