#[derive(Debug)]
pub struct Invalid;
