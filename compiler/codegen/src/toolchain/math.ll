; Math functions that replace libclc's, which the build script renames from `@NAME` to `@libclc.NAME`.
; The polynomials are minimax fits. Nothing here may depend on the target.

; ---- exp, exp2: libclc flushes subnormal results to zero.

; Adding 1.5 * 2^23 rounds a float to an integer n and leaves n in the low bits of the sum, which is `rounded`.
; Gives x * 2^n in two steps, so that it overflows, or rounds to a subnormal, only in the last.
define internal float @scale(float %x, float %rounded) alwaysinline {
  %n = bitcast float %rounded to i32
  %half = lshr i32 %n, 1
  %rest = sub i32 %n, %half
  %half.shifted = shl i32 %half, 23
  %rest.shifted = shl i32 %rest, 23
  %half.bits = add i32 %half.shifted, u0x3F800000
  %rest.bits = add i32 %rest.shifted, u0x3F800000
  %first = bitcast i32 %half.bits to float
  %second = bitcast i32 %rest.bits to float
  %partly = fmul float %x, %first
  %result = fmul float %partly, %second
  ret float %result
}

; A NaN stays one.
define internal float @clamp(float %x, float %low, float %high) alwaysinline {
  %below = fcmp olt float %x, %low
  %raised = select i1 %below, float %low, float %x
  %above = fcmp ogt float %raised, %high
  %result = select i1 %above, float %high, float %raised
  ret float %result
}

; 2^(x + low - n), for the integer n nearest to x.
define internal float @exp2.fraction(float %x, float %low, float %rounded) alwaysinline {
  %n = fsub float %rounded, 12582912.0
  %high = fsub float %x, %n
  %r = fadd float %high, %low
  %p5 = call float @llvm.fma.f32(float 0x3F2416B520000000, float %r, float 0x3F55F082E0000000)
  %p4 = call float @llvm.fma.f32(float %p5, float %r, float 0x3F83B2DE00000000)
  %p3 = call float @llvm.fma.f32(float %p4, float %r, float 0x3FAC6AF7C0000000)
  %p2 = call float @llvm.fma.f32(float %p3, float %r, float 0x3FCEBFBDC0000000)
  %p1 = call float @llvm.fma.f32(float %p2, float %r, float 0x3FE62E4300000000)
  %p0 = call float @llvm.fma.f32(float %p1, float %r, float 1.0)
  ret float %p0
}

define float @_Z4exp2f(float %any) alwaysinline {
  %x = call float @clamp(float %any, float -152.0, float 129.0)
  %rounded = fadd float %x, 12582912.0
  %fraction = call float @exp2.fraction(float %x, float -0.0, float %rounded)
  %result = call float @scale(float %fraction, float %rounded)
  ret float %result
}

; e^r * 2^n, where r = x - n ln 2 takes ln 2 in two parts.
define float @_Z3expf(float %any) alwaysinline {
  %x = call float @clamp(float %any, float -105.0, float 89.0)
  %rounded = call float @llvm.fma.f32(float %x, float 0x3FF7154760000000, float 12582912.0)
  %n = fsub float %rounded, 12582912.0
  %rough = call float @llvm.fma.f32(float %n, float 0xBFE62E4300000000, float %x)
  %r = call float @llvm.fma.f32(float %n, float 0x3E205C6100000000, float %rough)
  %p5 = call float @llvm.fma.f32(float 0x3F56A4B620000000, float %r, float 0x3F81239940000000)
  %p4 = call float @llvm.fma.f32(float %p5, float %r, float 0x3FA5558B20000000)
  %p3 = call float @llvm.fma.f32(float %p4, float %r, float 0x3FC5554920000000)
  %p2 = call float @llvm.fma.f32(float %p3, float %r, float 0x3FDFFFFFC0000000)
  %p1 = call float @llvm.fma.f32(float %p2, float %r, float 1.0)
  %p0 = call float @llvm.fma.f32(float %p1, float %r, float 1.0)
  %result = call float @scale(float %p0, float %rounded)
  ret float %result
}

; ---- log, pow, erf: without libclc's tables and branches they are faster on a GPU, and most vectorise on a CPU.

; ln(1 + f), for |f| <= 1/3.
define internal float @log.near.one(float %f) alwaysinline {
  %p7 = call float @llvm.fma.f32(float 0xBFC07D5F40000000, float %f, float 0x3FC1E72A00000000)
  %p6 = call float @llvm.fma.f32(float %p7, float %f, float 0xBFBF328600000000)
  %p5 = call float @llvm.fma.f32(float %p6, float %f, float 0x3FC1ED4520000000)
  %p4 = call float @llvm.fma.f32(float %p5, float %f, float 0xBFC559CE60000000)
  %p3 = call float @llvm.fma.f32(float %p4, float %f, float 0x3FC99D05C0000000)
  %p2 = call float @llvm.fma.f32(float %p3, float %f, float 0xBFCFFFEF60000000)
  %p1 = call float @llvm.fma.f32(float %p2, float %f, float 0x3FD5555060000000)
  %p0 = call float @llvm.fma.f32(float %p1, float %f, float 0xBFE0000000000000)
  %pf = fmul float %p0, %f
  %near.one = call float @llvm.fma.f32(float %pf, float %f, float %f)
  ret float %near.one
}

; The bits of the n for which x / 2^n lies from `least` to twice that, in the place of an exponent.
define internal i32 @log.exponent(float %x, i32 %least) alwaysinline {
  %bits = bitcast float %x to i32
  %from.least = sub i32 %bits, %least
  %exponent = and i32 %from.least, u0xFF800000
  ret i32 %exponent
}

; x / 2^n, if both are normal.
define internal float @log.reduced(float %x, i32 %exponent) alwaysinline {
  %bits = bitcast float %x to i32
  %reduced.bits = sub i32 %bits, %exponent
  %reduced = bitcast i32 %reduced.bits to float
  ret float %reduced
}

; The logarithm of x, given the `usual` one that holds if x is positive and finite.
define internal float @log.special(float %x, float %usual) alwaysinline {
  %bits = bitcast float %x to i32
  %unusual = icmp uge i32 %bits, u0x7F800000
  %subnormal = fcmp olt float %x, 0x3810000000000000
  %nan.if.negative = select i1 %subnormal, float 0x7FF8000000000000, float %x
  %nonzero = select i1 %unusual, float %nan.if.negative, float %usual
  %zero = fcmp oeq float %x, 0.0
  %result = select i1 %zero, float 0xFFF0000000000000, float %nonzero
  ret float %result
}

; n log 2 + ln(1 + f) log e, where x = (1 + f) * 2^n. The base is given by those two logarithms, the first in two parts.
define internal float @log(float %x, float %of.two, float %of.two.low, float %of.e) alwaysinline {
  %subnormal = fcmp olt float %x, 0x3810000000000000
  %enlarged = fmul float %x, 8388608.0
  %normal = select i1 %subnormal, float %enlarged, float %x
  %correction = select i1 %subnormal, float -23.0, float 0.0
  %exponent = call i32 @log.exponent(float %normal, i32 u0x3F2AAAAB)
  %mantissa = call float @log.reduced(float %normal, i32 %exponent)
  %n.shifted = sitofp i32 %exponent to float
  %n = call float @llvm.fma.f32(float %n.shifted, float 0x3E80000000000000, float %correction)
  %f = fsub float %mantissa, 1.0
  %near.one = call float @log.near.one(float %f)
  %in.base = fmul float %near.one, %of.e
  %low = call nsz nnan float @llvm.fma.f32(float %n, float %of.two.low, float %in.base)
  %usual = call float @llvm.fma.f32(float %n, float %of.two, float %low)
  %result = call float @log.special(float %x, float %usual)
  ret float %result
}

define float @_Z3logf(float %x) alwaysinline {
  %y = call float @log(float %x, float 0x3FE62E4300000000, float 0.0, float 1.0)
  ret float %y
}

define float @_Z4log2f(float %x) alwaysinline {
  %y = call float @log(float %x, float 1.0, float 0.0, float 0x3FF7154760000000)
  ret float %y
}

define float @_Z5log10f(float %x) alwaysinline {
  %y = call float @log(float %x, float 0x3FD3441360000000, float 0xBE4EC10C00000000, float 0x3FDBCB7B20000000)
  ret float %y
}

; As `log` of 1 + x, but with f = x / 2^n + (1 / 2^n - 1), which keeps the bits that the sum loses.
define float @_Z5log1pf(float %x) alwaysinline {
  %sum = fadd float %x, 1.0
  %exponent = call i32 @log.exponent(float %sum, i32 u0x3F2AAAAB)
  %reduced = call float @log.reduced(float %x, i32 %exponent)
  %four = call float @log.reduced(float 4.0, i32 %exponent)
  %rest = call float @llvm.fma.f32(float %four, float 0.25, float -1.0)
  %f = fadd float %reduced, %rest
  %near.one = call float @log.near.one(float %f)
  %n.shifted = sitofp i32 %exponent to float
  %usual = call float @llvm.fma.f32(float %n.shifted, float 0x3E762E4300000000, float %near.one)
  %nonzero = call float @log.special(float %sum, float %usual)
  %zero = fcmp oeq float %x, 0.0
  %result = select i1 %zero, float %x, float %nonzero
  ret float %result
}

; 2^(y log2 |x|), with the logarithm and the product each in two floats. With |x| = m * 2^n and u = (m - 1) / (m + 1), the
; logarithm is n + (2 / ln 2) atanh u. libclc is left the subnormals, the infinite x and the NaNs.
define float @_Z3powff(float %x, float %y) {
start:
  %size = call float @llvm.fabs.f32(float %x)
  %exponent = call i32 @log.exponent(float %size, i32 u0x3F3504F3)
  %m = call float @log.reduced(float %size, i32 %exponent)
  %n.shifted = sitofp i32 %exponent to float
  %n = fmul float %n.shifted, 0x3E80000000000000
  %f = fsub float %m, 1.0
  %m.and.one = fadd float %m, 1.0
  %reciprocal = fdiv float 1.0, %m.and.one
  %u = fmul float %f, %reciprocal
  %minus.u = fneg float %u
  %rough.rest = call float @llvm.fma.f32(float %u, float -2.0, float %f)
  %rest = call float @llvm.fma.f32(float %minus.u, float %f, float %rough.rest)
  %u.low = fmul float %rest, %reciprocal
  %square = fmul float %u, %u
  %p3 = call float @llvm.fma.f32(float 0x3FD5C64920000000, float %square, float 0x3FDA5963A0000000)
  %p2 = call float @llvm.fma.f32(float %p3, float %square, float 0x3FE2777680000000)
  %p1 = call float @llvm.fma.f32(float %p2, float %square, float 0x3FEEC709E0000000)
  %p0 = call float @llvm.fma.f32(float %p1, float %square, float 0x3E64AE0C00000000)
  %slope = call float @llvm.fma.f32(float %square, float 0x4007154760000000, float 0x4007154760000000)
  %linear = call float @llvm.fma.f32(float %u, float 0x4007154760000000, float %n)
  %taken = fsub float %n, %linear
  %lost = call float @llvm.fma.f32(float %u, float 0x4007154760000000, float %taken)
  %lower = call float @llvm.fma.f32(float %u.low, float %slope, float %lost)
  %higher = call float @llvm.fma.f32(float %u, float %p0, float %lower)
  %nonzero = fadd float %linear, %higher
  %added = fsub float %linear, %nonzero
  %log.low = fadd float %added, %higher
  %is.zero = fcmp oeq float %x, 0.0
  %log = select i1 %is.zero, float 0xFFF0000000000000, float %nonzero

  %any = fmul float %y, %log
  %minus.any = fneg float %any
  %rounding = call float @llvm.fma.f32(float %y, float %log, float %minus.any)
  %any.low = call float @llvm.fma.f32(float %y, float %log.low, float %rounding)
  %power = call float @clamp(float %any, float -152.0, float 129.0)
  %is.within = fcmp oeq float %power, %any
  %power.low = select i1 %is.within, float %any.low, float 0.0
  %rounded = fadd float %power, 12582912.0
  %fraction = call float @exp2.fraction(float %power, float %power.low, float %rounded)
  %of.size = call float @scale(float %fraction, float %rounded)

  %whole = call float @llvm.trunc.f32(float %y)
  %is.integer = fcmp oeq float %whole, %y
  %half = fmul float %whole, 0.5
  %whole.half = call float @llvm.trunc.f32(float %half)
  %has.half = fcmp one float %whole.half, %half
  %is.odd = and i1 %is.integer, %has.half
  %signed = call float @llvm.copysign.f32(float %of.size, float %x)
  %real = select i1 %is.odd, float %signed, float %of.size
  %is.not.negative = fcmp oge float %x, 0.0
  %is.real = or i1 %is.integer, %is.not.negative
  %result = select i1 %is.real, float %real, float 0x7FF8000000000000

  %size.bits = bitcast float %size to i32
  %from.normal = sub i32 %size.bits, u0x00800000
  %is.normal = icmp ult i32 %from.normal, u0x7F000000
  %has.log = or i1 %is.normal, %is.zero
  %is.number = fcmp ord float %any, 0.0
  %is.usual = and i1 %has.log, %is.number
  br i1 %is.usual, label %usual, label %unusual
usual:
  ret float %result
unusual:
  %slowly = call float @libclc._Z3powff(float %x, float %y) cold noinline
  ret float %slowly
}

; x + x p(x^2) near zero, and 1 - 2^(t q(t)) for a larger t = |x|. From 4 on, that rounds to 1.
define float @_Z3erff(float %x) alwaysinline {
  %square = fmul float %x, %x
  %p4 = call float @llvm.fma.f32(float 0xBF43A48E20000000, float %square, float 0x3F7474A0E0000000)
  %p3 = call float @llvm.fma.f32(float %p4, float %square, float 0xBF9B68E660000000)
  %p2 = call float @llvm.fma.f32(float %p3, float %square, float 0x3FBCE1AB40000000)
  %p1 = call float @llvm.fma.f32(float %p2, float %square, float 0xBFD8126E80000000)
  %p0 = call float @llvm.fma.f32(float %p1, float %square, float 0x3FC06EBA60000000)
  %near = call float @llvm.fma.f32(float %p0, float %x, float %x)
  %size = call float @llvm.fabs.f32(float %x)
  %below.four = fcmp olt float %size, 4.0
  %t = select i1 %below.four, float %size, float 4.0
  %q5 = call float @llvm.fma.f32(float 0xBEF53894A0000000, float %t, float 0x3F407D4F80000000)
  %q4 = call float @llvm.fma.f32(float %q5, float %t, float 0xBF761AF680000000)
  %q3 = call float @llvm.fma.f32(float %q4, float %t, float 0x3FA1B1F4C0000000)
  %q2 = call float @llvm.fma.f32(float %q3, float %t, float 0xBFC3A82EA0000000)
  %q1 = call float @llvm.fma.f32(float %q2, float %t, float 0xBFED512C00000000)
  %q0 = call float @llvm.fma.f32(float %q1, float %t, float 0xBFFA0DA900000000)
  %power = fmul float %q0, %t
  %rounded = fadd float %power, 12582912.0
  %fraction = call float @exp2.fraction(float %power, float -0.0, float %rounded)
  %n = bitcast float %rounded to i32
  %n.shifted = shl i32 %n, 23
  %minus.scale.bits = add i32 %n.shifted, u0xBF800000
  %minus.scale = bitcast i32 %minus.scale.bits to float
  %far.size = call float @llvm.fma.f32(float %fraction, float %minus.scale, float 1.0)
  %far = call float @llvm.copysign.f32(float %far.size, float %x)
  %is.far = fcmp ogt float %size, 0.921875
  %result = select i1 %is.far, float %far, float %near
  ret float %result
}

; ---- sin, cos: libclc's take four times as long, so they are left only the large arguments.

; sin(x + quarters * pi/2), from r = x - n pi/2, which takes pi/2 in three parts. The branch comes last, so that the
; sine and the cosine of one angle share all that is before it.
define internal float @sine(float %x, i32 %quarters, ptr %of.large) alwaysinline {
start:
  %rounded = call float @llvm.fma.f32(float %x, float 0x3FE45F3060000000, float 12582912.0)
  %n = fsub float %rounded, 12582912.0
  %rough = call float @llvm.fma.f32(float %n, float 0xBFF921FB40000000, float %x)
  %finer = call float @llvm.fma.f32(float %n, float 0xBE74442D00000000, float %rough)
  %r = call float @llvm.fma.f32(float %n, float 0xBCF84698A0000000, float %finer)
  %square = fmul float %r, %r
  %p2 = call float @llvm.fma.f32(float 0xBF2990DF40000000, float %square, float 0x3F81106A40000000)
  %p1 = call float @llvm.fma.f32(float %p2, float %square, float 0xBFC5555440000000)
  %p0 = call float @llvm.fma.f32(float %p1, float %square, float 1.0)
  %sine = fmul float %p0, %r
  %q3 = call float @llvm.fma.f32(float 0x3EF99C83E0000000, float %square, float 0xBF56C0BC40000000)
  %q2 = call float @llvm.fma.f32(float %q3, float %square, float 0x3FA55554A0000000)
  %q1 = call float @llvm.fma.f32(float %q2, float %square, float -0.5)
  %cosine = call float @llvm.fma.f32(float %q1, float %square, float 1.0)
  %n.bits = bitcast float %rounded to i32
  %quadrant = add i32 %n.bits, %quarters
  %is.odd = trunc i32 %quadrant to i1
  %chosen = select i1 %is.odd, float %cosine, float %sine
  %chosen.bits = bitcast float %chosen to i32
  %quadrant.shifted = shl i32 %quadrant, 30
  %sign = and i32 %quadrant.shifted, u0x80000000
  %result.bits = xor i32 %chosen.bits, %sign
  %result = bitcast i32 %result.bits to float
  %size = call float @llvm.fabs.f32(float %x)
  %is.small = fcmp ole float %size, 32768.0
  br i1 %is.small, label %small, label %large
small:
  ret float %result
large:
  %slowly = call float %of.large(float %x) cold noinline
  ret float %slowly
}

define float @_Z3sinf(float %x) { %y = call float @sine(float %x, i32 0, ptr @libclc._Z3sinf) ret float %y }
define float @_Z3cosf(float %x) { %y = call float @sine(float %x, i32 1, ptr @libclc._Z3cosf) ret float %y }

; ---- fmod: libclc's is wrong for subnormals.

; The biased exponent of a finite size, which is 1 for a subnormal.
define internal i64 @exponent(i64 %bits) alwaysinline {
  %field = lshr i64 %bits, 52
  %result = call i64 @llvm.umax.i64(i64 %field, i64 1)
  ret i64 %result
}

define internal i64 @mantissa(i64 %bits, i64 %exponent) alwaysinline {
  %above.leading.one = sub i64 %exponent, 1
  %shifted = shl i64 %above.leading.one, 52
  %result = sub i64 %bits, %shifted
  ret i64 %result
}

; Long division of the mantissas, by the 11 bits at a time that an i64 has to spare.
define double @_Z4fmoddd(double %x, double %y) {
start:
  %x.size = call double @llvm.fabs.f64(double %x)
  %y.size = call double @llvm.fabs.f64(double %y)
  %finite = fcmp olt double %x.size, 0x7FF0000000000000
  %nonzero = fcmp ogt double %y.size, 0.0
  %defined = and i1 %finite, %nonzero
  %large = fcmp oge double %x.size, %y.size
  %needed = and i1 %defined, %large
  br i1 %needed, label %split, label %trivial
trivial:
  %same = select i1 %defined, double %x, double 0x7FF8000000000000
  ret double %same
split:
  %x.bits = bitcast double %x.size to i64
  %y.bits = bitcast double %y.size to i64
  %x.exponent = call i64 @exponent(i64 %x.bits)
  %y.exponent = call i64 @exponent(i64 %y.bits)
  %dividend = call i64 @mantissa(i64 %x.bits, i64 %x.exponent)
  %divisor = call i64 @mantissa(i64 %y.bits, i64 %y.exponent)
  %distance = sub i64 %x.exponent, %y.exponent
  br label %divide
divide:
  %before = phi i64 [ %dividend, %split ], [ %remainder, %divide ]
  %places = phi i64 [ %distance, %split ], [ %places.left, %divide ]
  %step = call i64 @llvm.umin.i64(i64 %places, i64 11)
  %shifted = shl i64 %before, %step
  %remainder = urem i64 %shifted, %divisor
  %places.left = sub i64 %places, %step
  %done = icmp eq i64 %places.left, 0
  br i1 %done, label %join, label %divide
join:
  %whole = sitofp i64 %remainder to double
  %fraction = fmul double %whole, 0x3CB0000000000000
  %scale.bits = shl i64 %y.exponent, 52
  %scale = bitcast i64 %scale.bits to double
  %size = fmul double %fraction, %scale
  %result = call double @llvm.copysign.f64(double %size, double %x)
  ret double %result
}

define float @_Z4fmodff(float %x, float %y) {
  %x.wide = fpext float %x to double
  %y.wide = fpext float %y to double
  %wide = call double @_Z4fmoddd(double %x.wide, double %y.wide)
  %result = fptrunc double %wide to float
  ret float %result
}

; ---- These of libclc's give 0 for -0.

define internal double @keep.zero(double %x, ptr %function) alwaysinline {
  %value = call double %function(double %x)
  %zero = fcmp oeq double %x, 0.0
  %result = select i1 %zero, double %x, double %value
  ret double %result
}

define double @_Z5expm1d(double %x) { %y = call double @keep.zero(double %x, ptr @libclc._Z5expm1d) ret double %y }
define double @_Z3sind(double %x) { %y = call double @keep.zero(double %x, ptr @libclc._Z3sind) ret double %y }
define double @_Z3tand(double %x) { %y = call double @keep.zero(double %x, ptr @libclc._Z3tand) ret double %y }
define double @_Z4asind(double %x) { %y = call double @keep.zero(double %x, ptr @libclc._Z4asind) ret double %y }
define double @_Z4atand(double %x) { %y = call double @keep.zero(double %x, ptr @libclc._Z4atand) ret double %y }
define double @_Z3erfd(double %x) { %y = call double @keep.zero(double %x, ptr @libclc._Z3erfd) ret double %y }

; ---- pow: libclc's overflows inside for a huge exponent. Past 2^63 all exponents are even and give the same.

define double @_Z3powdd(double %x, double %y) {
  %size = call double @llvm.fabs.f64(double %y)
  %huge = fcmp ogt double %size, 0x43E0000000000000
  %limit = call double @llvm.copysign.f64(double 0x43E0000000000000, double %y)
  %exponent = select i1 %huge, double %limit, double %y
  %result = call double @libclc._Z3powdd(double %x, double %exponent)
  ret double %result
}
