//! Scatters, straight into the result.

use gc_ir::Sink;

use crate::builder::Value;
use crate::frame::Frame;
use crate::scatter::{Destination, Slots};

pub struct Scatter<'a>(Slots<'a>);

impl<'a> Scatter<'a> {
    pub fn begin(frame: &Frame<'a, '_>, sink: &'a Sink) -> Self {
        Self(Slots::global(frame, Destination::of(sink).expect("it is a scatter")))
    }

    pub fn send(&self, frame: &Frame<'a, '_>, mask: Value<'a>, position: Value<'a>, values: &[Value<'a>]) {
        frame.when(mask, || self.0.put(frame, position, values));
    }

    pub fn finish(self, _: &Frame<'a, '_>) {}
}
