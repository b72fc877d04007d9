use gc_plan::Scalar;

use super::symbols::FUNCTIONS;
use super::*;

fn ptx(arch: u32, text: &str) -> String {
    let toolchain = Toolchain::gpu(arch).unwrap();
    toolchain.ptx(&toolchain.parse(&Context::create(), text).unwrap()).unwrap()
}

fn library(text: &str) -> Result<Vec<u8>, Error> {
    let toolchain = Toolchain::host().unwrap();
    toolchain.library(&toolchain.parse(&Context::create(), text).unwrap())
}

/// One function of the math library in one width.
#[derive(Clone, Copy)]
struct Math {
    name: &'static str,
    arity: usize,
    scalar: Scalar,
}

impl Math {
    fn all() -> impl Iterator<Item = Self> {
        let widths = |(name, arity)| [Scalar::F32, Scalar::F64].map(|scalar| Self { name, arity, scalar });
        // Lowering takes these two in `f64`.
        let is_used = |math: &Self| math.scalar == Scalar::F64 || !matches!(math.name, "erfc" | "lgamma");
        FUNCTIONS.into_iter().flat_map(widths).filter(is_used)
    }

    fn symbol(self) -> String {
        math_symbol(self.name, self.scalar, self.arity)
    }

    fn pick<T>(self, single: T, double: T) -> T {
        if self.scalar == Scalar::F32 { single } else { double }
    }

    fn arguments(self, float: &str, prefix: &str) -> String {
        ["x", "y"][..self.arity].iter().map(|name| format!("{float} %{prefix}{name}")).join(", ")
    }

    /// IR that sets `%got` to the function of `%x` and `%y`, and the declaration that it needs.
    fn call(self) -> (String, String) {
        let float = self.pick("float", "double");
        let callee = format!("{float} @{}({})", self.symbol(), self.arguments(float, ""));
        (format!("%got = call {callee}"), format!("declare {callee}"))
    }

    /// A function `check.SYMBOL(x, y, ptr)` that stores an [`Outcome`], with the C library's quadruple precision as
    /// the reference.
    fn check(self) -> String {
        let (call, declaration) = self.call();
        let (symbol, float) = (self.symbol(), self.pick("float", "double"));
        let (narrow, widen) = self.pick(("fptrunc", "fpext"), ("bitcast", "bitcast"));
        let reference = format!("fp128 @{}f128({})", self.name, self.arguments("fp128", "wide."));
        let reference_declaration = self.pick(String::new(), format!("declare {reference}"));
        format!(
            "{declaration} {reference_declaration}
            define void @check.{symbol}(double %first, double %second, double %least, ptr %outcome) {{
                %x = {narrow} double %first to {float}
                %y = {narrow} double %second to {float}
                {call}
                %wide.x = fpext {float} %x to fp128
                %wide.y = fpext {float} %y to fp128
                %exact = call {reference}
                %want = fptrunc fp128 %exact to {float}
                %got.double = {widen} {float} %got to double
                %want.double = {widen} {float} %want to double
                %size = call double @llvm.fabs.f64(double %want.double)
                %scale = call double @llvm.maximumnum.f64(double %size, double %least)
                %wide.scale = fpext double %scale to fp128
                %wide.got = fpext {float} %got to fp128
                %difference = fsub fp128 %wide.got, %exact
                %wide.error = fdiv fp128 %difference, %wide.scale
                %error = fptrunc fp128 %wide.error to double
                %one = insertvalue [3 x double] poison, double %got.double, 0
                %two = insertvalue [3 x double] %one, double %want.double, 1
                %three = insertvalue [3 x double] %two, double %error, 2
                store [3 x double] %three, ptr %outcome
                ret void
            }}\n"
        )
    }

    fn least_normal(self) -> f64 {
        self.pick(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
    }

    /// The error in ulp, which is infinite for a wrong NaN, infinity or sign.
    fn ulps(self, Outcome { got, want, error }: Outcome) -> f64 {
        if got.is_nan() && want.is_nan() || got.to_bits() == want.to_bits() && !got.is_finite() {
            return 0.0;
        }
        if !got.is_finite() || !want.is_finite() || got.is_sign_negative() != want.is_sign_negative() {
            return f64::INFINITY;
        }
        let mantissa = f64::from_bits(want.abs().max(self.least_normal()).to_bits() << 12 >> 12 | 1f64.to_bits());
        error.abs() * mantissa / self.pick(f32::EPSILON.into(), f64::EPSILON)
    }

    /// All pairs of special values, and then pairs from the whole range and from where the function is hardest.
    fn inputs(self, samples: usize) -> Vec<(f64, f64)> {
        let (least, most) = (self.least_normal(), self.pick(f32::MAX.into(), f64::MAX));
        let epsilon = self.pick(f32::EPSILON.into(), f64::EPSILON);
        let sizes = [0.0, least * epsilon, least / 3.0, least, 0.5, 1.0 - epsilon, 1.0, 1.0 + epsilon, 2.0, 3.0, 7.0];
        let large = [1.0 / epsilon + 1.0, 1e30, 1e300, most, f64::INFINITY, f64::NAN];
        let special = sizes.into_iter().chain(large).flat_map(|size| [size, -size]);
        let mut inputs = special.clone().cartesian_product(special).collect_vec();

        let mut random = fastrand::Rng::with_seed(1);
        let mut value = || {
            let signed = 2.0 * random.f64() - 1.0;
            match random.u8(..9) {
                0 | 1 => self.pick(f32::from_bits(random.u32(..)).into(), f64::from_bits(random.u64(..))),
                2 => signed * least * 0.5f64.powi(random.i32(-4..24)),
                3 => signed * 2f64.powi(random.i32(-30..30)),
                4 => 1.0 + signed * 0.5f64.powi(random.i32(0..53)),
                5 => signed * 5.0,
                6 => (signed * 2f64.powi(random.i32(1..30))).round() * std::f64::consts::FRAC_PI_2,
                // Where e^x or 2^x overflows or becomes subnormal.
                7 => [most.ln(), -most.ln(), least.ln() - 8.0][random.usize(..3)] + signed * 32.0,
                _ => [most.log2(), least.log2() - 12.0][random.usize(..2)] + signed * 48.0,
            }
        };
        inputs.extend((0..samples).map(|_| (value(), value())));
        if self.name == "pow" {
            let mut exponent = || (2.2 * random.f64() - 1.2) * most.ln();
            let in_range = inputs.iter().map(|&(x, _)| (x.abs(), exponent() / x.abs().ln())).collect_vec();
            inputs.extend(in_range.iter().flat_map(|&(x, y)| [(x, y), (-x, y.round())]));
        }
        inputs
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
struct Outcome {
    got: f64,
    want: f64,
    /// Relative to `want`, or to the least normal number if that is larger.
    error: f64,
}

#[test]
fn math_is_as_accurate_as_the_format_promises() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, library(&Math::all().map(Math::check).join("")).unwrap()).unwrap();
    // SAFETY: the library has no initialisers.
    let library = unsafe { libloading::Library::new(file.path()) }.unwrap();
    let mut failures = Vec::new();
    for math in Math::all() {
        type Check = extern "C" fn(f64, f64, f64, &mut Outcome);
        // SAFETY: `Math::check` defines the symbol with this type.
        let check = unsafe { library.get::<Check>(format!("check.{}", math.symbol()).as_bytes()) }.unwrap();
        let outcomes = math.inputs(10_000).into_iter().map(|(x, y)| {
            let mut outcome = Outcome::default();
            // Around the negative zeros of `lgamma`, terms far larger than it cancel.
            let least = if math.name == "lgamma" && x < 0.0 { 16.0 } else { math.least_normal() };
            check(x, y, least, &mut outcome);
            (math.ulps(outcome), x, y, outcome)
        });
        let (ulps, x, y, outcome) = outcomes.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let allowed = match math.name {
            "fmod" => 0.0,
            "pow" | "tan" => 8.0,
            _ => 4.0,
        };
        let worst = format!("{} {}: {ulps:.2} ulp at ({x:e}, {y:e}): {outcome:?}", math.scalar, math.name);
        println!("{worst}");
        failures.extend((ulps > allowed).then_some(worst));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn math_lowers_to_ptx_that_rounds_as_the_host_does() {
    let kernel = |math: Math| {
        let ((call, declaration), float) = (math.call(), math.pick("float", "double"));
        format!(
            "{declaration}
            define ptx_kernel void @use{}({float} %x, {float} %y, ptr addrspace(1) %out) {{
                {call}
                store {float} %got, ptr addrspace(1) %out
                ret void
            }}\n",
            math.symbol()
        )
    };
    let ptx = ptx(70, &Math::all().map(kernel).join(""));
    assert_eq!(ptx.matches(".entry").count(), Math::all().count());
    // Adjacent divisions refine estimates until they round correctly, and each keeps an exact division for rare operands.
    let without_refined = |entry: &str| {
        let exact = entry.matches("div.rn.f32").count() + entry.matches("rcp.rn.f32").count();
        entry.replacen("rcp.approx.ftz.f32", "", exact)
    };
    let ptx = ptx.split(".entry").map(without_refined).join("");
    // The driver may contract an operation that names no rounding.
    let contractible = ["\tadd.f32", "\tsub.f32", "\tmul.f32", "\tadd.f64", "\tsub.f64", "\tmul.f64"];
    for unwanted in [".extern", ".const", ".local", ".ftz", ".approx", "div.full"].into_iter().chain(contractible) {
        assert!(!ptx.contains(unwanted), "the PTX has `{unwanted}`");
    }
}

#[test]
fn unused_math_leaves_nothing_behind() {
    let text = "declare double @_Z3logd(double)
        declare float @_Z4fmodff(float, float)
        define ptx_kernel void @k(double %x, float %y) {
            call double @_Z3logd(double %x)
            call float @_Z4fmodff(float %y, float 3.0)
            ret void
        }";
    assert_eq!(ptx(80, text), ptx(80, "define ptx_kernel void @k(double %x, float %y) { ret void }"));
}

#[test]
fn a_flag_becomes_a_float_by_a_choice() {
    for (conversion, ty, bits) in
        [("uitofp", "half", "0x3C00"), ("uitofp", "float", "0f3F800000"), ("sitofp", "double", "0dBFF0")]
    {
        let text = format!(
            "define ptx_kernel void @k(ptr %out, i32 %x) {{
                %flag = icmp ne i32 %x, 7
                %float = {conversion} i1 %flag to {ty}
                store {ty} %float, ptr %out
                ret void
            }}"
        );
        let ptx = ptx(80, &text);
        assert!(ptx.contains(bits) && !ptx.contains("cvt.rn"), "{ptx}");
    }
}

#[test]
fn the_bits_of_a_negation_come_from_a_flipped_sign() {
    for (float, bits) in [("float", 32), ("double", 64)] {
        let text = format!(
            "define ptx_kernel void @k(ptr %out, ptr %sign, {float} %x) {{
                %negated = fneg {float} %x
                %bits = bitcast {float} %negated to i{bits}
                %is_negative = icmp slt i{bits} %bits, 0
                %choice = select i1 %is_negative, i32 7, i32 9
                store {float} %negated, ptr %out
                store i32 %choice, ptr %sign
                ret void
            }}"
        );
        let ptx = ptx(80, &text);
        assert!(ptx.contains(&format!("xor.b{bits}")), "{ptx}");
    }
}

#[test]
fn each_architecture_gets_its_ptx_version() {
    for (arch, _) in PTX_VERSIONS {
        let ptx = ptx(arch, "define ptx_kernel void @k() { call void @llvm.nvvm.nanosleep(i32 1) ret void }");
        let (major, minor) = Toolchain::gpu(arch).unwrap().ptx_version().unwrap();
        assert!(ptx.contains(&format!(".version {major}.{minor}\n.target sm_{arch}\n")), "{ptx}");
    }
    for arch in [61, 81, 999] {
        assert!(matches!(Toolchain::gpu(arch), Err(Error::Architecture(refused)) if refused == arch));
    }
}

#[test]
fn libraries_are_reproducible_and_complete() {
    let text = "declare i32 @sched_yield()
        define half @k(double %x) {
            call i32 @sched_yield()
            %half = fptrunc double %x to half
            ret half %half
        }";
    assert!(library(text).unwrap() == library(text).unwrap());
    let error = library(&text.replace("sched_yield", "missing")).unwrap_err();
    assert!(matches!(&error, Error::Link(message) if message.contains("missing")), "{error}");
}
