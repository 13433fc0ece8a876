//! What operators may ask of the model around them. It knows no operator.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use edge_plan::Result;
use edge_vocabulary::DType;
use wildmatch::WildMatch;

use super::external::ExternalData;
use super::{proto, tensor};
use crate::Capacity;
use crate::graph::{Builder, Value};

/// A value, and whether the model takes it to be float16. Such values are float32 until precisions are chosen.
#[derive(Clone)]
pub(super) struct Typed {
    pub value: Value,
    pub is_half: bool,
    pub form: Form,
}

#[derive(Clone)]
pub(super) enum Form {
    Tensor,
    /// A sequence whose length is known. Its value stands for nothing but the type.
    List(Rc<[Value]>),
    /// A sequence of tensors of one shape, along the first axis of its value.
    Stack,
}

pub(super) struct Context<'a> {
    pub builder: Builder,
    external: &'a ExternalData,
    capacities: &'a BTreeMap<String, Capacity>,
    used_capacities: RefCell<BTreeSet<&'a str>>,
}

impl<'a> Context<'a> {
    pub fn new(builder: Builder, external: &'a ExternalData, capacities: &'a BTreeMap<String, Capacity>) -> Self {
        Self { builder, external, capacities, used_capacities: RefCell::default() }
    }

    /// Brings a float16 value into float32.
    pub fn widen(&self, value: Value) -> Result<Typed> {
        if value.dtype != DType::F16 {
            return Ok(Typed { value, is_half: false, form: Form::Tensor });
        }
        Ok(Typed { value: self.builder.cast(&value, DType::F32)?, is_half: true, form: Form::Tensor })
    }

    pub fn constant(&self, tensor: &proto::Tensor) -> Result<Typed> {
        self.widen(tensor::constant(tensor, Some(self.external))?.into())
    }

    pub fn sparse_constant(&self, sparse: &proto::SparseTensor) -> Result<Typed> {
        self.widen(tensor::densified(sparse, self.external)?.into())
    }

    /// By the node's own name, or else by the longest pattern that it matches. Also tells whether it is by its name.
    pub fn capacity(&self, node: &str, takes_pattern: bool) -> Option<(&'a [usize], bool)> {
        let patterns = self.capacities.iter().filter(|(name, _)| takes_pattern && name.contains('*'));
        let matching: Vec<_> = patterns.filter(|(name, _)| WildMatch::new(name).matches(node)).collect();
        let own = self.capacities.get_key_value(node);
        self.used_capacities.borrow_mut().extend(own.iter().chain(&matching).map(|(name, _)| name.as_str()));
        let (_, Capacity(sizes)) = own.or(matching.into_iter().max_by_key(|(name, _)| name.len()))?;
        Some((sizes, own.is_some()))
    }

    /// The name of a capacity that was given, and that no node has asked for.
    pub fn unused_capacity(&self) -> Option<&'a String> {
        self.capacities.keys().find(|name| !self.used_capacities.borrow().contains(name.as_str()))
    }
}
