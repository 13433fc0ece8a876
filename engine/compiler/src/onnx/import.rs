//! Walks a model's nodes, subgraphs and functions, and has each operator express itself in the graph.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use edge_plan::Result;
use edge_plan::limits::{MAX_NESTING, MAX_NODES};
use edge_vocabulary::DType;

use super::call::{Call, Site};
use super::context::{Context, Form, Typed};
use super::detections::Detector;
use super::inputs::{Binding, Extent, Ranged};
use super::order::{producers_first, reads};
use super::proto::{self, standard_opset};
use super::source::Source;
use super::{operators, states, tensor};
use crate::Options;
use crate::graph::{Builder, Graph, Shape, Value};

struct Importer<'a> {
    context: Context<'a>,
    functions: BTreeMap<[&'a str; 3], &'a proto::Function>,
    /// Counts nodes as they are met, since functions that call functions multiply.
    nodes_met: Cell<usize>,
    record: Option<&'a RefCell<Record>>,
}

/// What the names outside functions stood for.
#[derive(Default)]
pub struct Record {
    /// The float32 tensors of the main graph.
    pub floats: BTreeMap<String, Value>,
    /// Those of them with a size that the data decides.
    pub sized_by_data: BTreeSet<String>,
    /// As the model declares them. None for a name that has two types, in two branches.
    pub types: BTreeMap<String, Option<DType>>,
}

impl Record {
    fn add(&mut self, name: &str, typed: Typed, is_in_main_graph: bool, builder: &Builder) {
        let dtype = Some(if typed.is_half { DType::F16 } else { typed.value.dtype });
        let known = self.types.entry(name.into()).or_insert(dtype);
        if *known != dtype {
            *known = None;
        }
        if is_in_main_graph && dtype == Some(DType::F32) {
            if typed.value.shape.iter().any(|&size| builder.depends_on_data(size)) {
                self.sized_by_data.insert(name.into());
            }
            self.floats.insert(name.into(), typed.value);
        }
    }
}

/// The names of one graph or function body.
struct Scope<'a, 'outer> {
    /// `None` for an optional argument that a function's caller left out.
    values: BTreeMap<&'a str, Option<Typed>>,
    outer: Option<&'outer Scope<'a, 'outer>>,
    /// Inside a function, its caller's attributes.
    attributes: BTreeMap<&'a str, &'a proto::Attribute>,
    /// Makes the names of a function's nodes unique.
    prefix: String,
    opset: i64,
    depth: usize,
}

impl<'a> Scope<'a, '_> {
    fn get(&self, name: &str) -> Result<Option<Typed>> {
        match (self.values.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(typed), _) => Ok(typed.clone()),
            (None, Some(outer)) => outer.get(name),
            (None, None) => Err(error!(InvalidModel, "nothing produces {name:?}, or it is part of a cycle")),
        }
    }

    fn attributes_of(&self, node: &'a proto::Node) -> BTreeMap<&'a str, &'a proto::Attribute> {
        let resolve = |attribute: &'a proto::Attribute| match &*attribute.ref_attr_name {
            "" => Some((&*attribute.name, attribute)),
            name => Some((&*attribute.name, *self.attributes.get(name)?)),
        };
        node.attribute.iter().filter_map(resolve).collect()
    }
}

pub fn import(source: &Source, binding: &Binding, options: &Options) -> Result<Graph> {
    import_recording(source, binding, options, None)
}

pub fn record(source: &Source, binding: &Binding, options: &Options) -> Result<Record> {
    let record = RefCell::default();
    import_recording(source, binding, options, Some(&record))?;
    Ok(record.into_inner())
}

fn import_recording(
    source: &Source,
    binding: &Binding,
    options: &Options,
    record: Option<&RefCell<Record>>,
) -> Result<Graph> {
    let context = Context::new(Builder::new(crate::fold::evaluate), &source.external, &options.capacities);
    let importer = Importer { context, functions: source.functions(), nodes_met: Cell::new(0), record };
    let opset = standard_opset(&source.model.opset_import).unwrap_or(*operators::OPSETS.end());
    let mut scope = Scope {
        values: BTreeMap::new(),
        outer: None,
        attributes: BTreeMap::new(),
        prefix: String::new(),
        opset,
        depth: 0,
    };
    let dimension = |own: &Ranged| importer.context.builder.dimension(&own.name, &own.sizes, own.is_batch);
    let dimensions: Vec<_> = binding.dimensions.iter().map(dimension).collect();
    let size = |extent: &Extent| match *extent {
        Extent::Fixed(size) => size.into(),
        Extent::Ranged(dimension) => dimensions[dimension],
    };
    let ties = states::pairs(source, &options.states)?;
    let mut states = Vec::new();
    for (input, shape) in source.inputs().into_iter().zip(&binding.shapes) {
        let shape = shape.iter().map(size).collect();
        let next = ties.get(&*input.name).copied();
        let typed = importer.input(input, shape, next.is_some());
        let typed = typed.map_err(|cause| cause.within(format_args!("input {:?}", input.name)))?;
        states.extend(next.map(|next| (&input.name, typed.value.clone(), next)));
        scope.values.insert(&input.name, Some(typed));
    }
    let results = importer.graph(&source.graph, &mut scope)?;
    let builder = &importer.context.builder;
    for (info, typed) in source.graph.output.iter().zip(&results) {
        let is_tensor = matches!(typed.form, Form::Tensor);
        ensure!(is_tensor, Unsupported, "output {:?} is a sequence\nhelp: join it with ConcatFromSequence", info.name);
    }
    let mut stores = Vec::new();
    for (name, state, next) in states {
        builder.set_name(name);
        let next = builder.next_state(&state, &results[next].value);
        stores.push((name, state, next.map_err(|cause| cause.within(format_args!("state {name:?}")))?));
    }
    let output = |(info, typed): (&proto::ValueInfo, Typed)| {
        let declared = info
            .tensor_type()
            .map(|declared| declared.elem_type)
            .filter(|&code| code != 0)
            .map(tensor::dtype)
            .transpose();
        let is_half = declared
            .map_err(|cause| cause.within(format_args!("output {:?}", info.name)))?
            .map_or(typed.is_half, |dtype| dtype == DType::F16);
        builder.set_name(&info.name);
        let value = if is_half { builder.cast(&typed.value, DType::F16)? } else { typed.value };
        Ok((info.name.clone(), if stores.is_empty() { value } else { builder.detached(&value)? }))
    };
    let outputs = source.graph.output.iter().zip(results).enumerate();
    let outputs = outputs.filter(|(position, _)| ties.values().all(|next| next != position));
    let mut outputs = outputs.map(|(_, own)| output(own)).collect::<Result<_>>()?;
    let labels = source.labels(options).len();
    let detector = options.detections.map(|options| Detector {
        builder,
        source,
        options,
        labels,
        has_batches: binding.has_siblings,
    });
    let detections = detector.map(|detector| detector.attach(&mut outputs)).transpose()?.flatten();
    for (name, state, next) in stores {
        builder.set_name(name);
        builder.store(state, next)?;
    }
    if let Some(name) = importer.context.unused_capacity().filter(|_| !options.is_partial) {
        return Err(error!(
            InvalidArgument,
            "no node named {name:?} has a capacity\nhelp: edge-run inspect lists those that do"
        ));
    }
    Ok(Graph { detections, ..importer.context.builder.finish(outputs) })
}

impl<'a> Importer<'a> {
    fn input(&self, input: &proto::ValueInfo, shape: Shape, is_state: bool) -> Result<Typed> {
        let declared = input.tensor_type().ok_or_else(|| error!(Unsupported, "it is not a tensor"))?;
        let dtype = tensor::dtype(declared.elem_type)?;
        let builder = &self.context.builder;
        builder.set_name(&input.name);
        if !is_state {
            return self.context.widen(builder.input(&input.name, dtype, shape)?);
        }
        // No caller fills a state, so its precision is chosen with that of the other tensors.
        let is_half = dtype == DType::F16;
        let value = builder.state(&input.name, if is_half { DType::F32 } else { dtype }, shape)?;
        Ok(Typed { value, is_half, form: Form::Tensor })
    }

    /// Imports a branch or a loop's body, which sees the names around it.
    fn subgraph(&self, graph: &'a proto::Graph, arguments: Vec<Typed>, outer: &Scope<'a, '_>) -> Result<Vec<Typed>> {
        let is_given = |input: &&proto::ValueInfo| graph.initializer.iter().all(|own| own.name != input.name);
        let names: Vec<_> = graph.input.iter().filter(is_given).map(|input| &*input.name).collect();
        ensure!(
            names.len() == arguments.len(),
            InvalidModel,
            "its graph takes {} inputs, not {}",
            names.len(),
            arguments.len()
        );
        let attributes = outer.attributes.clone();
        let prefix = outer.prefix.clone();
        self.graph(
            graph,
            &mut Scope {
                values: names.into_iter().zip(arguments.into_iter().map(Some)).collect(),
                outer: Some(outer),
                attributes,
                prefix,
                opset: outer.opset,
                depth: outer.depth + 1,
            },
        )
    }

    fn graph(&self, graph: &'a proto::Graph, scope: &mut Scope<'a, '_>) -> Result<Vec<Typed>> {
        let mut define = |name: &'a str, read: &dyn Fn() -> Result<Typed>| {
            self.context.builder.set_name(name);
            let typed = read().map_err(|cause| cause.within(format_args!("tensor {name:?}")))?;
            scope.values.insert(name, Some(typed));
            Ok::<_, edge_plan::Error>(())
        };
        for tensor in &graph.initializer {
            define(&tensor.name, &|| self.context.constant(tensor))?;
        }
        for sparse in &graph.sparse_initializer {
            define(&sparse.values.name, &|| self.context.sparse_constant(sparse))?;
        }
        self.body(&graph.node, &graph.output.iter().map(|output| &*output.name).collect::<Vec<_>>(), scope)
    }

    fn body(&self, nodes: &'a [proto::Node], results: &[&'a str], scope: &mut Scope<'a, '_>) -> Result<Vec<Typed>> {
        ensure!(
            scope.depth <= MAX_NESTING,
            Unsupported,
            "subgraphs and functions nest past the limit of {MAX_NESTING}"
        );
        let nodes = producers_first(nodes);
        let mut last_reader: BTreeMap<_, _> =
            nodes.iter().enumerate().flat_map(|(index, node)| reads(node).map(move |name| (name, index))).collect();
        last_reader.extend(results.iter().map(|&name| (name, nodes.len())));
        for (index, node) in nodes.into_iter().enumerate() {
            self.nodes_met.set(self.nodes_met.get() + 1);
            ensure!(self.nodes_met.get() <= MAX_NODES, Unsupported, "the model is past the limit of {MAX_NODES} nodes");
            let name = format!("{}{}", scope.prefix, node.label());
            let outputs = self
                .node(node, &name, scope)
                .map_err(|cause| cause.within(format_args!("node {name:?} ({})", node.op_type.escape_debug())))?;
            scope.values.extend(node.output.iter().map(String::as_str).zip(outputs.into_iter().map(Some)));
            if let Some(record) = self.record.filter(|_| scope.prefix.is_empty()) {
                for name in node.input.iter().chain(&node.output) {
                    if let Ok(Some(typed)) = scope.get(name) {
                        record.borrow_mut().add(name, typed, scope.depth == 0, &self.context.builder);
                    }
                }
            }
            // Shape arithmetic can make constants far larger than the weights, so let each go after its last use.
            for name in reads(node).filter(|name| last_reader[name] == index) {
                scope.values.remove(name);
            }
        }
        let result = |name: &&str| {
            scope.get(name).ok().flatten().ok_or_else(|| error!(InvalidModel, "nothing produces the output {name:?}"))
        };
        results.iter().map(result).collect()
    }

    fn node(&self, node: &'a proto::Node, name: &str, scope: &Scope<'a, '_>) -> Result<Vec<Typed>> {
        let inputs = node.input.iter().map(|name| scope.get(name)).collect::<Result<Vec<_>>>()?;
        let wanted = node.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let attributes = scope.attributes_of(node);
        let outputs = if let Some(function) = self.functions.get(&[&*node.domain, &*node.op_type, &*node.overload]) {
            self.call_function(function, inputs, attributes, name, scope)?
        } else {
            self.context.builder.set_name(name);
            let operator = operators::find(node).ok_or_else(|| error!(Unsupported, "the operator is not supported"))?;
            let import_branch = |graph, arguments| self.subgraph(graph, arguments, scope);
            let site = Site { name, opset: scope.opset, wanted, import_branch: &import_branch };
            operator.run(Call::new(&self.context, site, inputs, attributes))?
        };
        ensure!(
            outputs.len() >= wanted,
            Unsupported,
            "it asks for {wanted} results, and {} are supported",
            outputs.len()
        );
        Ok(outputs)
    }

    fn call_function(
        &self,
        function: &'a proto::Function,
        inputs: Vec<Option<Typed>>,
        given: BTreeMap<&'a str, &'a proto::Attribute>,
        name: &str,
        caller: &Scope<'a, '_>,
    ) -> Result<Vec<Typed>> {
        let arguments = inputs.into_iter().chain(std::iter::repeat(None));
        let mut scope = Scope {
            values: function.input.iter().map(String::as_str).zip(arguments).collect(),
            outer: None,
            attributes: function.attribute_proto.iter().map(|default| (&*default.name, default)).chain(given).collect(),
            prefix: format!("{name}/"),
            opset: standard_opset(&function.opset_import).unwrap_or(caller.opset),
            depth: caller.depth + 1,
        };
        self.body(&function.node, &function.output.iter().map(String::as_str).collect::<Vec<_>>(), &mut scope)
    }
}
