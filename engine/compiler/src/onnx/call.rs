//! One node, as its operator sees it: inputs, attributes, and the builder.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use edge_kernels_cpu::random::split_mix;
use edge_plan::Result;
use edge_plan::limits::MAX_TRIPS;
use edge_vocabulary::DType;

use super::context::{Context, Form, Typed};
use super::proto::{Attribute, Graph, attribute_type};
use crate::graph::{Builder, Constant, Shape, Size, Trips, Value, is_unbounded};

/// Imports a subgraph with these arguments. It also sees the names around its node.
type ImportBranch<'a, 'b> = &'b dyn Fn(&'a Graph, Vec<Typed>) -> Result<Vec<Typed>>;

/// Where a node stands in its model.
pub(super) struct Site<'a, 'b> {
    pub name: &'b str,
    pub opset: i64,
    /// How many results the node takes.
    pub wanted: usize,
    pub import_branch: ImportBranch<'a, 'b>,
}

/// Reading an attribute or an input consumes it, and any that is left over is refused.
pub(super) struct Call<'a, 'b> {
    context: &'b Context<'a>,
    import_branch: ImportBranch<'a, 'b>,
    name: &'b str,
    inputs: Vec<Option<Typed>>,
    inputs_read: Cell<usize>,
    attributes: BTreeMap<&'a str, &'a Attribute>,
    attributes_read: RefCell<BTreeSet<&'static str>>,
    pub opset: i64,
    /// How many results the node takes.
    pub wanted: usize,
}

impl std::ops::Deref for Call<'_, '_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.context.builder
    }
}

impl<'a, 'b> Call<'a, 'b> {
    pub fn new(
        context: &'b Context<'a>,
        Site { name, opset, wanted, import_branch }: Site<'a, 'b>,
        inputs: Vec<Option<Typed>>,
        attributes: BTreeMap<&'a str, &'a Attribute>,
    ) -> Self {
        let first_float = inputs.iter().flatten().find(|input| input.value.dtype == DType::F32);
        // Unless the operator says otherwise, float results have the first float input's type.
        context.builder.is_half.set(first_float.is_some_and(|input| input.is_half));
        Self {
            context,
            import_branch,
            name,
            inputs,
            inputs_read: Cell::new(0),
            attributes,
            attributes_read: RefCell::default(),
            opset,
            wanted,
        }
    }

    /// Makes float32 of any float64 input, and tells whether there was one.
    pub fn narrow_doubles(&mut self) -> Result<bool> {
        let mut had_doubles = false;
        for input in self.inputs.iter_mut().flatten().filter(|input| input.value.dtype == DType::F64) {
            input.value = self.context.builder.cast(&input.value, DType::F32)?;
            had_doubles = true;
        }
        Ok(had_doubles)
    }

    /// A result, which is float16 to the model if the present node's are.
    pub fn tensor_result(&self, value: Value) -> Typed {
        Typed { is_half: self.is_half.get() && value.dtype == DType::F32, value, form: Form::Tensor }
    }

    /// Refuses what the operator left unread.
    pub fn finish(self) -> Result<()> {
        let unread = self.attributes.keys().filter(|name| !self.attributes_read.borrow().contains(**name)).min();
        ensure!(
            unread.is_none(),
            Unsupported,
            "its attribute {:?} is not supported in opset {}",
            unread.unwrap_or(&""),
            self.opset
        );
        ensure!(
            self.inputs.iter().skip(self.inputs_read.get()).all(Option::is_none),
            InvalidModel,
            "it has too many inputs"
        );
        Ok(())
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// An input that may be a sequence.
    pub fn any_input(&self, index: usize) -> Result<&Typed> {
        self.input(index)?;
        required(self.inputs[index].as_ref(), "input")
    }

    /// Refuses a sequence among some of the inputs.
    pub fn require_tensors(&self, inputs: impl std::ops::RangeBounds<usize>) -> Result<()> {
        let is_sequence = |(index, input): (usize, &Option<Typed>)| {
            inputs.contains(&index) && input.as_ref().is_some_and(|input| !matches!(input.form, Form::Tensor))
        };
        ensure!(
            !self.inputs.iter().enumerate().any(is_sequence),
            InvalidModel,
            "it is given a sequence where it takes a tensor"
        );
        Ok(())
    }

    pub fn optional(&self, index: usize) -> Option<&Value> {
        self.inputs_read.set(self.inputs_read.get().max(index + 1));
        Some(&self.inputs.get(index)?.as_ref()?.value)
    }

    pub fn input(&self, index: usize) -> Result<&Value> {
        self.optional(index).ok_or_else(|| error!(InvalidModel, "its input {index} is missing"))
    }

    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index).cloned()).collect()
    }

    /// An optional input whose value must be known when compiling.
    pub fn known(&self, index: usize) -> Result<Option<&Constant>> {
        let Some(value) = self.optional(index) else { return Ok(None) };
        self.check_table(value.capacity())?;
        value.constant().map(Some).ok_or_else(|| {
            error!(
                Unsupported,
                "its input {index} decides the plan, but is computed while running\nhelp: export it as a constant, or freeze an input with compile --constant"
            )
        })
    }

    pub fn known_integers(&self, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.known(index)?.map(Constant::integers))
    }

    pub fn known_integer(&self, index: usize) -> Result<Option<i64>> {
        self.known_integers(index)?.map(|values| only(&values)).transpose()
    }

    /// Integers that are an attribute before opset `since`, and a constant input from then on.
    pub fn moved_integers(&self, name: &'static str, index: usize, since: i64) -> Result<Option<Vec<i64>>> {
        if self.opset < since { self.integers(name) } else { self.known_integers(index) }
    }

    /// As `moved_integers`, but the input may be computed from counts or data.
    pub fn moved_sizes(&self, name: &'static str, index: usize, since: i64) -> Result<Option<Vec<Size>>> {
        if self.opset < since {
            return Ok(self.integers(name)?.map(|values| values.into_iter().map(Size::of).collect()));
        }
        self.optional(index).map(|value| self.sizes_of(value)).transpose()
    }

    /// The type that the model takes an input to have.
    pub fn declared_type(&self, index: usize) -> Result<DType> {
        let dtype = self.input(index)?.dtype;
        Ok(if self.inputs[index].as_ref().is_some_and(|input| input.is_half) { DType::F16 } else { dtype })
    }

    /// Converts a result to a type of the model's.
    pub fn convert(&self, value: &Value, dtype: DType) -> Result<Value> {
        self.adopt(self.context.widen(self.cast(value, dtype)?)?)
    }

    fn adopt(&self, typed: Typed) -> Result<Value> {
        self.is_half.set(typed.is_half);
        Ok(typed.value)
    }

    /// The room for this node's results, of which there can be `worst_case`.
    pub fn capacity(&self, searched: &[Value], worst_case: usize) -> Result<usize> {
        // A search of constants is folded, and has no capacity.
        let depends_on_data = searched.iter().any(|input| input.constant().is_none());
        let Some((given, is_by_name)) = depends_on_data.then(|| self.context.capacity(self.name, true)).flatten()
        else {
            return Ok(worst_case);
        };
        let &[given] = given else {
            return Err(error!(InvalidArgument, "its capacity is one number, and not a shape"));
        };
        if given > worst_case && is_by_name {
            let node = self.name;
            self.note(&format!("the capacity of {given} changes nothing: node {node:?} finds at most {worst_case}"));
        }
        Ok(given.min(worst_case))
    }

    /// A result's shape, in which the sizes that the data decides have the capacity that was given for this node. A
    /// pattern leaves those that have a bound already.
    pub fn limited(&self, mut shape: Shape) -> Result<Shape> {
        let needs_bound = shape.iter().any(|&size| is_unbounded(size));
        let has_data = shape.iter().any(|&size| self.depends_on_data(size));
        let Some((given, is_by_name)) = has_data.then(|| self.context.capacity(self.name, needs_bound)).flatten()
        else {
            return self.check_shape(&shape).map(|()| shape);
        };
        let rank = shape.len();
        ensure!(
            [1, rank].contains(&given.len()),
            InvalidArgument,
            "its capacity has {} axes, and its result {rank}",
            given.len()
        );
        for (axis, size) in shape.iter_mut().enumerate() {
            let most = Size::from(given[axis % given.len()]).known();
            if self.depends_on_data(*size) && (is_by_name || is_unbounded(*size)) {
                let overflow = format!("axis {axis} is longer than its capacity of {most}\nhelp: raise its --capacity");
                *size = self.require_within(*size, 0..=most, ["a size is negative", &overflow])?;
            }
            let fits = given.len() == 1 || size.lower_bound() <= most;
            ensure!(
                fits,
                InvalidArgument,
                "axis {axis} has at least {}, and its capacity is {most}",
                size.lower_bound()
            );
        }
        self.check_shape(&shape).map(|()| shape)
    }

    /// Tells this node's random numbers from those of others.
    pub fn random_stream(&self) -> Result<u64> {
        let by_name = self.name.bytes().fold(0, |hash, byte| split_mix(hash, byte.into()));
        Ok(self.optional_float("seed")?.map_or(by_name, |seed| split_mix(0, seed.to_bits().into())))
    }

    /// Accepts attributes that have no bearing on inference with the supported types.
    pub fn irrelevant(&self, names: &[&'static str]) {
        self.attributes_read.borrow_mut().extend(names);
    }

    fn attribute(&self, name: &'static str, expected: i32) -> Result<Option<&'a Attribute>> {
        self.attributes_read.borrow_mut().insert(name);
        let attribute = self.attributes.get(name).copied();
        ensure!(
            attribute.is_none_or(|attribute| attribute.r#type == expected),
            InvalidModel,
            "its attribute {name:?} has the wrong type"
        );
        Ok(attribute)
    }

    pub fn integer(&self, name: &'static str) -> Result<Option<i64>> {
        Ok(self.attribute(name, attribute_type::INT)?.map(Attribute::i))
    }

    pub fn flag(&self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.integer(name)?.map_or(default, |value| value != 0))
    }

    /// An integer attribute from 1 to 2^20.
    pub fn positive(&self, name: &'static str, default: Option<i64>) -> Result<usize> {
        let value = self.integer(name)?.or(default).filter(|value| (1..=1 << 20).contains(value));
        value
            .map(|value| value as usize)
            .ok_or_else(|| error!(InvalidModel, "its attribute {name:?} is missing or out of range"))
    }

    pub fn integers(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, attribute_type::INTS)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn optional_float(&self, name: &'static str) -> Result<Option<f32>> {
        Ok(self.attribute(name, attribute_type::FLOAT)?.map(Attribute::f))
    }

    pub fn float(&self, name: &'static str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn floats(&self, name: &'static str) -> Result<Option<Vec<f32>>> {
        Ok(self.attribute(name, attribute_type::FLOATS)?.map(|attribute| attribute.floats.clone()))
    }

    pub fn text(&self, name: &'static str) -> Result<Option<String>> {
        Ok(self
            .attribute(name, attribute_type::STRING)?
            .map(|attribute| String::from_utf8_lossy(attribute.s()).into_owned()))
    }

    pub fn texts(&self, name: &'static str) -> Result<Option<Vec<String>>> {
        let texts = |attribute: &Attribute| {
            attribute.strings.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect()
        };
        Ok(self.attribute(name, attribute_type::STRINGS)?.map(texts))
    }

    /// The meaning of a string attribute. The first option is the default.
    pub fn choice<T: Copy>(&self, name: &'static str, options: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)? else { return Ok(options[0].1) };
        let chosen = options.iter().find(|(option, _)| *option == text);
        chosen.map(|&(_, meaning)| meaning).ok_or_else(|| error!(Unsupported, "its {name} {text:?} is not supported"))
    }

    pub fn dtype(&self, name: &'static str) -> Result<Option<DType>> {
        let code = self.integer(name)?.filter(|&code| code != 0);
        code.map(|code| super::tensor::dtype(code.try_into().unwrap_or(-1))).transpose()
    }

    pub fn tensor(&self, name: &'static str) -> Result<Option<Value>> {
        let tensor = self.attribute(name, attribute_type::TENSOR)?.and_then(|attribute| attribute.t.as_deref());
        tensor.map(|tensor| self.adopt(self.context.constant(tensor)?)).transpose()
    }

    pub fn sparse_tensor(&self, name: &'static str) -> Result<Option<Value>> {
        let attribute = self.attribute(name, attribute_type::SPARSE_TENSOR)?;
        let sparse = attribute.and_then(|attribute| attribute.sparse_tensor.as_deref());
        sparse.map(|sparse| self.adopt(self.context.sparse_constant(sparse)?)).transpose()
    }

    /// Imports a subgraph, and returns its results.
    pub fn subgraph(&self, name: &'static str, arguments: Vec<Typed>) -> Result<Vec<Typed>> {
        let graph =
            required(self.attribute(name, attribute_type::GRAPH)?.and_then(|attribute| attribute.g.as_deref()), name)?;
        let results = (self.import_branch)(graph, arguments);
        self.set_name(self.name);
        results
    }

    /// The bounds of a loop that makes no more than `most` trips.
    pub fn trips(&self, most: Option<Size>) -> Result<Trips> {
        let bound = most.map(|most| most.capacity()).filter(|&bound| bound as u64 <= MAX_TRIPS);
        let given = self.context.capacity(self.name, bound.is_none()).map_or(&[][..], |(given, _)| given);
        ensure!(given.len() <= 2, InvalidArgument, "a loop's capacity is TRIPS, or TRIPSxLENGTH");
        let capacity = given.first().copied().into_iter().chain(bound).min().ok_or_else(|| {
            let name = self.name.escape_debug();
            error!(
                Unsupported,
                "its trips have no bound, so it cannot be planned\nhelp: give it one with --capacity {name}=N"
            )
        })?;
        Ok(Trips { most, capacity, length_capacity: given.get(1).copied() })
    }

    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis_in(self.integer("axis")?.unwrap_or(default), rank)
    }
}

pub(super) fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| error!(InvalidModel, "its {name} is missing"))
}

pub(super) fn only<T: Copy>(values: &[T]) -> Result<T> {
    match values {
        &[value] => Ok(value),
        _ => Err(error!(InvalidModel, "an input has {} values where one is expected", values.len())),
    }
}

/// A negative axis counts from the end.
pub(super) fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), InvalidModel, "a tensor of rank {rank} has no axis {axis}");
    Ok(axis.rem_euclid(rank) as usize)
}

pub(super) fn axes_in(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let axis = axis_in(axis, rank)?;
        ensure!(!resolved.contains(&axis), InvalidModel, "it names axis {axis} twice");
        resolved.push(axis);
    }
    Ok(resolved)
}
