//! Placeholder.
use crate::builder::Value;
use crate::frame::Frame;
use gc_ir::Sink;
pub struct Scatter<'a>(Value<'a>);
impl<'a> Scatter<'a> {
    pub fn begin(frame: &Frame<'a, '_>, _: &Sink) -> Self {
        Self(frame.i64(0))
    }
    pub fn send(&self, _: &Frame<'a, '_>, _: Value<'a>, _: Value<'a>, _: &[Value<'a>]) {
        panic!("scatter")
    }
    pub fn finish(self, _: &Frame<'a, '_>) {
        let _ = self.0;
    }
}
