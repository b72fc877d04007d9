pub fn launch(_: &crate::host::Host, _: &str, _: &gc_ir::Sort, _: &[Option<gc_ir::ArrayId>]) {
    panic!("sort")
}
