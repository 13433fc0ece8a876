//! Fuses trees of element-wise nodes into one step each.

use std::collections::HashMap;

use edge_plan::op::Map;
use edge_plan::{Op as StepOp, Result, Step};
use edge_vocabulary::{DType, Instruction, MAX_INSTRUCTIONS, MAX_MAP_INPUTS};

use super::homes::Users;
use super::{Lowering, View};
use crate::graph::{Graph, Op, Value};

/// Marks the nodes that have one element-wise user of the same shape, as far as one program holds them.
pub(super) fn inlined(graph: &Graph, users: &[Users]) -> Vec<bool> {
    let mut inlined = vec![false; graph.nodes.len()];
    // Upper bounds on each tree's instructions and inputs.
    let mut costs = vec![(0, 0); graph.nodes.len()];
    for (id, node) in
        graph.nodes.iter().enumerate().filter(|(id, node)| users[*id].is_alive && node.op.is_elementwise())
    {
        let own = if node.dtype == DType::F32 { 1 } else { 2 };
        let mut cost = (own + node.inputs.len(), node.inputs.iter().filter(|input| input.scalar().is_none()).count());
        for input in node.inputs.iter().filter_map(Value::node) {
            let producer = &graph.nodes[input];
            let readers = &users[input];
            let is_private = readers.outputs.is_empty() && readers.nodes.iter().all(|&(user, _)| user == id);
            if producer.op.is_elementwise()
                && is_private
                && !inlined[input]
                && producer.shape == node.shape
                && producer.guard == node.guard
                && !(producer.has_doubles() || node.has_doubles())
            {
                let joined = (cost.0 - 1 + costs[input].0, (cost.1 + costs[input].1).saturating_sub(1));
                if joined.0 <= MAX_INSTRUCTIONS && joined.1 <= MAX_MAP_INPUTS {
                    cost = joined;
                    inlined[input] = true;
                }
            }
        }
        costs[id] = cost;
    }
    inlined
}

#[derive(Default)]
struct Program {
    instructions: Vec<Instruction>,
    inputs: Vec<View>,
    /// The instruction that has each node's value.
    computed: HashMap<usize, usize>,
}

impl Program {
    fn push(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len() - 1
    }
}

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, root: usize, home: &View) -> Result<()> {
        let mut program = Program::default();
        self.current.names.clear();
        self.compute(root, true, home, &mut program)?;
        let inputs = program.inputs.iter().map(View::operand).collect();
        let saturates = !matches!(self.graph.nodes[root].op, Op::Cast);
        self.emit(Step::new(
            StepOp::Map(Map { program: program.instructions, saturates }),
            inputs,
            vec![home.operand()],
        ));
        Ok(())
    }

    /// The last instruction needs no cast: storing its value does that.
    fn compute(&mut self, id: usize, is_last: bool, home: &View, program: &mut Program) -> Result<usize> {
        let node = &self.graph.nodes[id];
        let mut operands = Vec::new();
        let takes_floats = matches!(node.op, Op::Unary(_)) || (matches!(node.op, Op::Cast) && node.dtype == DType::F32);
        for input in &node.inputs {
            let wants_float = takes_floats || !input.dtype.is_integer();
            operands.push(match input.node().filter(|&input| self.placement.inlined[input]) {
                Some(id) => {
                    let known = program.computed.get(&id).copied();
                    let value = known.map_or_else(|| self.compute(id, false, home, program), Ok)?;
                    // A quantized value is a whole number in a float.
                    let is_float = !input.dtype.is_integer() || matches!(self.graph.nodes[id].op, Op::Unary(_));
                    let dtype = if wants_float { DType::F32 } else { input.dtype };
                    if is_float == wants_float { value } else { program.push(Instruction::Cast(dtype, value)) }
                }
                None => self.load(input, !wants_float, home, program)?,
            });
        }
        self.current.names.extend(node.names.iter().cloned());
        if node.keeps_subnormals {
            self.current.keeps_subnormals = true;
            self.current.reason = node.reason;
        }
        let (result, needs_cast) = match node.op {
            Op::Unary(unary) => (program.push(Instruction::Unary(unary, operands[0])), false),
            Op::Binary(binary) => {
                let is_narrower = node.inputs[0].dtype.is_integer() && node.dtype != DType::I64;
                (program.push(Instruction::Binary(binary, [operands[0], operands[1]])), is_narrower)
            }
            Op::Select => (program.push(Instruction::Select([operands[0], operands[1], operands[2]])), false),
            _ => (operands[0], !takes_floats),
        };
        let result = if needs_cast && !is_last { program.push(Instruction::Cast(node.dtype, result)) } else { result };
        program.computed.insert(id, result);
        Ok(result)
    }

    fn load(&mut self, value: &Value, as_integer: bool, home: &View, program: &mut Program) -> Result<usize> {
        if let Some(number) = value.scalar() {
            return Ok(program.push(Instruction::Constant(number)));
        }
        let view = self.view(value, Some(&home.layout))?.map(|layout| layout.widen(0, home.layout.shape.len()));
        let input = program.inputs.iter().position(|known| *known == view).unwrap_or_else(|| {
            program.inputs.push(view);
            program.inputs.len() - 1
        });
        Ok(program.push(Instruction::Load { input, integer: as_integer }))
    }
}
