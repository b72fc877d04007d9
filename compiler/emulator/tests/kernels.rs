//! Small kernels in LLVM's IR: what the emulator computes, and a planted violation for each thing that it reports.

use gc_codegen::toolchain::{self, emulated_from_text};
use gc_emulator::{Emulator, Error, Violation};
use gc_plan::{HostProgram, Kernel, KernelId};
use gc_run::{Device, DeviceError};

const POISON: u32 = 0x7b7b_7b7b;
const BARRIER: &str = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)";

/// An emulator for a kernel `k` that takes two buffers and has 128 bytes of shared memory.
fn load(library: &[u8], threads: u32, seed: u64) -> Result<Emulator, Error> {
    let kernel = Kernel { name: "k".into(), same_as: None, parameters: 2, threads, shared_bytes: 128 };
    Emulator::new(library, &HostProgram { kernels: vec![kernel], ..HostProgram::default() }, seed)
}

/// The library of a kernel that runs `body` and stores its `%result` in its own word of `%out`.
fn library(body: &str) -> Result<Vec<u8>, toolchain::Error> {
    emulated_from_text(&format!(
        "@shared = external addrspace(3) global [0 x i32], align 16
        @table = addrspace(1) constant [4 x i32] [i32 2, i32 3, i32 5, i32 7]
        declare double @_Z4sinhd(double)
        define ptx_kernel void @k(ptr addrspace(1) %out, ptr addrspace(1) %zeros) {{
        start:
            %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
            %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
            %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
            %first = mul i32 %block, %threads
            %index = add i32 %first, %thread
            %own = getelementptr i32, ptr addrspace(1) %out, i32 %index
            {body}
            store i32 %result, ptr addrspace(1) %own
            ret void
        }}"
    ))
}

/// Launches with a buffer of `words` and 64 KiB of zeros, and gives the words afterwards.
fn launch(emulator: &mut Emulator, blocks: u64, words: &[u32]) -> Result<Vec<u32>, DeviceError> {
    let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (out, zeros) = (emulator.allocate(bytes.len())?, emulator.allocate(1 << 16)?);
    emulator.upload(out, &bytes)?;
    emulator.fill(zeros, 0, 1 << 16)?;
    emulator.launch(KernelId(0), blocks, &[out, zeros])?;
    emulator.download(&mut [(out, &mut bytes)])?;
    Ok(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

/// Each thread's result, from blocks of 64 threads.
fn run(body: &str, blocks: usize, seed: u64) -> Result<Vec<u32>, DeviceError> {
    launch(&mut load(&library(body).unwrap(), 64, seed).unwrap(), blocks as u64, &vec![0; 64 * blocks])
}

#[track_caller]
fn assert_computes(body: &str, expected: impl Fn(u32) -> u32) {
    assert_eq!(run(body, 1, 0).unwrap(), (0..64).map(expected).collect::<Vec<_>>(), "{body}");
}

fn fault_of(error: DeviceError) -> Violation {
    let DeviceError::Other(error) = error else { panic!("{error}") };
    match *error.downcast().unwrap() {
        Error::Kernel { violation, .. } | Error::Transfer(violation) => violation,
        error => panic!("{error}"),
    }
}

#[track_caller]
fn violation(body: &str) -> Violation {
    fault_of(run(body, 1, 0).unwrap_err())
}

/// Runs one of two pieces of code, by whether the thread's number is below `limit`.
fn branch(limit: u32, low: &str, high: &str) -> String {
    format!(
        "%is.low = icmp ult i32 %thread, {limit}
        br i1 %is.low, label %low, label %high
        low: {low} br label %end
        high: {high} br label %end
        end: %result = add i32 0, 0"
    )
}

#[test]
fn a_scan_looks_back_across_blocks() {
    let library = emulated_from_text(include_str!("scan.ll")).unwrap();
    for (seed, (threads, len)) in (0..).zip([(32, 320), (1024, 8192), (128, 1 << 20)]) {
        let sums = launch(&mut load(&library, threads, seed).unwrap(), (len / threads).into(), &Vec::from_iter(0..len));
        assert!(sums.unwrap().into_iter().eq((0..u64::from(len)).map(|i| (i * (i + 1) / 2) as u32)));
    }
}

#[test]
fn a_missing_barrier_gives_wrong_sums() {
    let library = emulated_from_text(&include_str!("scan.ll").replace(BARRIER, "")).unwrap();
    let sums = launch(&mut load(&library, 128, 0).unwrap(), 8, &[1; 1024]).unwrap();
    assert_ne!(sums, Vec::from_iter(1..=1024));
}

#[test]
fn a_lock_is_contended_in_the_seeds_order() {
    let count = "%counter = getelementptr i32, ptr addrspace(1) %zeros, i32 1
        %result = load volatile i32, ptr addrspace(1) %counter
        %more = add i32 %result, 1
        store volatile i32 %more, ptr addrspace(1) %counter";
    let locked = format!(
        r#"br label %lock
        lock: %pair = cmpxchg ptr addrspace(1) %zeros, i32 0, i32 1 syncscope("device") acquire monotonic
        %won = extractvalue {{ i32, i1 }} %pair, 1
        call void @llvm.nvvm.nanosleep(i32 8)
        br i1 %won, label %inside, label %lock
        inside: {count}
        fence syncscope("device") release
        call void @llvm.nvvm.membar.gl()
        atomicrmw xchg ptr addrspace(1) %zeros, i32 0 monotonic"#
    );
    let is_permutation = |tickets: &[u32]| (0..320).all(|ticket| tickets.contains(&ticket));
    let [first, again, other] = [1, 1, 2].map(|seed| run(&locked, 5, seed).unwrap());
    assert!(is_permutation(&first) && is_permutation(&other));
    assert!(first == again && first != other);
    assert!(!is_permutation(&run(count, 5, 1).unwrap()));
}

#[test]
fn shuffles_keep_to_their_segments() {
    let shuffle = |mode, operand, clamp| {
        format!("%result = call i32 @llvm.nvvm.shfl.sync.{mode}.i32(i32 -1, i32 %thread, i32 {operand}, i32 {clamp})")
    };
    let eights = (32 - 8) << 8;
    assert_computes(&shuffle("up", 3, eights), |t| if t % 8 >= 3 { t - 3 } else { t });
    assert_computes(&shuffle("down", 3, eights | 31), |t| if t % 8 < 5 { t + 3 } else { t });
    assert_computes(&shuffle("down", 1, 9), |t| if t % 32 < 9 { t + 1 } else { t });
    assert_computes(&shuffle("idx", 10, eights | 31), |t| t / 8 * 8 + 2);
    assert_computes(&shuffle("bfly", 8, eights | 31), |t| t & !8);
}

#[test]
fn lanes_vote_match_and_reduce() {
    let vote = |kind| format!("%yes = icmp ult i32 %thread, 35 %vote = call {kind}.sync(i32 -1, i1 %yes)");
    assert_computes(&(vote("i32 @llvm.nvvm.vote.ballot") + "%result = add i32 %vote, 0"), |t| [!0, 7][t as usize / 32]);
    assert_computes(&(vote("i1 @llvm.nvvm.vote.all") + "%result = zext i1 %vote to i32"), |t| (t < 32).into());
    assert_computes(&(vote("i1 @llvm.nvvm.vote.any") + "%result = zext i1 %vote to i32"), |_| 1);
    let peers = "%wide = zext i32 %thread to i64
        %key = shl i64 %wide, 62
        %peers = call i32 @llvm.nvvm.match.any.sync.i64(i32 -1, i64 %key)
        %value = sub i32 %thread, 16";
    let reduce = |kind| format!("{peers} %result = call i32 @llvm.nvvm.redux.sync.{kind}(i32 %value, i32 %peers)");
    assert_computes(&format!("{peers} %result = add i32 %peers, 0"), |t| 0x1111_1111 << (t % 4));
    assert_computes(&reduce("min"), |t| (t / 32 * 32 + t % 4).wrapping_sub(16));
    assert_computes(&reduce("umin"), |t| t / 32 * 16 + t % 4);
}

#[test]
fn single_instructions_compute_what_the_gpus_do() {
    let float = |code: &str, expected: fn(f32) -> f32| {
        let body = format!("%x = uitofp i32 %thread to float {code} %result = bitcast float %y to i32");
        assert_computes(&body, |t| expected(t as f32).to_bits());
    };
    float(r#"%y = call float asm "mov.b32 $0, $1;", "=f,f"(float %x)"#, |x| x);
    float("%y = call float @llvm.nvvm.div.approx.f(float %x, float 4.0)", |x| x / 4.0);
    let power = "%power = fsub float -100.0, %x %y = call float @llvm.nvvm.ex2.approx";
    float(&format!("{power}.f32(float %power)"), |x| (-100.0 - x).exp2());
    float(&format!("{power}.ftz.f32(float %power)"), |x| if x > 26.0 { 0.0 } else { (-100.0 - x).exp2() });
    float("%h = fptrunc float %x to half %s = fmul half %h, 0.5 %y = fpext half %s to float", |x| x / 2.0);
    float("%w = fpext float %x to double %s = call double @_Z4sinhd(double %w) %y = fptrunc double %s to float", |x| {
        f64::from(x).sinh() as f32
    });
    assert_computes("%result = call i32 @llvm.nvvm.prmt(i32 %thread, i32 u0x80112233, i32 u0xF470)", |t| {
        0xff33_8000 | t
    });
    assert_computes(
        r#"%far = getelementptr i8, ptr addrspace(1) %own, i64 -4096
        call void asm sideeffect "prefetch.global.L2 [$0];", "l"(ptr addrspace(1) %far)
        call void asm sideeffect "prefetch.global.L1 [$0];", "l"(ptr addrspace(1) %far)
        %result = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()"#,
        |_| 1,
    );
}

#[test]
fn fresh_memory_is_poisoned() {
    let body = format!(
        "%result = load i32, ptr addrspace(3) @shared
        {BARRIER}
        atomicrmw fadd ptr addrspace(3) @shared, float 0x47E0000000000000 monotonic"
    );
    assert_eq!(run(&body, 8, 0).unwrap(), [POISON; 512]);

    let mut emulator = load(&library(&body).unwrap(), 64, 0).unwrap();
    let (buffer, mut word) = (emulator.allocate(8).unwrap(), [0; 4]);
    emulator.fill(buffer, 0, 8).unwrap();
    emulator.renew(buffer, 4);
    emulator.download(&mut [(buffer, &mut word)]).unwrap();
    assert_eq!(u32::from_le_bytes(word), POISON);
    assert!(matches!(fault_of(emulator.fill(buffer, 0, 8).unwrap_err()), Violation::OutOfBounds { len: 4, .. }));
    emulator.free(buffer).unwrap();
    assert!(matches!(fault_of(emulator.launch(KernelId(0), 1, &[buffer, buffer]).unwrap_err()), Violation::Wild(_)));
    assert!(matches!(emulator.allocate(usize::MAX), Err(DeviceError::OutOfMemory { .. })));
}

#[test]
fn accesses_out_of_bounds_are_reported() {
    let read = |space, base, index| {
        format!(
            "%place = getelementptr i32, ptr addrspace({space}) {base}, i32 {index}
            %result = load i32, ptr addrspace({space}) %place"
        )
    };
    assert_eq!(
        run(&read(1, "%own", "1"), 1, 0).unwrap_err().to_string(),
        "the emulator stopped kernel `k` in block 0, thread 63: \
         an access of 4 bytes at offset 256 is outside a buffer of 256 bytes"
    );
    assert_eq!(
        violation(&read(1, "%zeros", "-1")),
        Violation::OutOfBounds { what: "a buffer", offset: -4, bytes: 4, len: 1 << 16 }
    );
    assert!(matches!(
        violation(&read(3, "@shared", "%thread")),
        Violation::OutOfBounds { what: "shared memory", len: 128, .. }
    ));
    let entry = |most| format!("%entry = urem i32 %thread, {most} {}", read(1, "@table", "%entry"));
    assert_computes(&entry(4), |t| [2, 3, 5, 7][t as usize % 4]);
    assert!(matches!(violation(&entry(5)), Violation::Wild(_)));
    let clear = "call void @llvm.memset(ptr addrspace(3) @shared, i8 0, i32 129, i1 false) %result = add i32 0, 0";
    assert!(matches!(violation(clear), Violation::OutOfBounds { bytes: 129, .. }));
}

#[test]
fn a_misaligned_vector_is_reported() {
    let store = |alignment| {
        format!(
            "%place = getelementptr i32, ptr addrspace(1) %zeros, i32 2
            store <4 x i32> splat (i32 1), ptr addrspace(1) %place, align {alignment}
            %result = add i32 0, 0"
        )
    };
    assert_computes(&store(8), |_| 0);
    assert_eq!(violation(&store(16)), Violation::Misaligned { what: "a buffer", offset: 8, alignment: 16 });
}

#[test]
fn a_write_to_invariant_memory_is_reported() {
    let invariant = |place| format!("%result = load i32, ptr addrspace(1) {place}, !invariant.load !{{}}");
    assert_computes(&invariant("%zeros"), |_| 0);
    assert_eq!(violation(&invariant("%out")), Violation::NotInvariant { what: "a buffer", offset: 0 });

    let copy = "define ptx_kernel void @k(ptr addrspace(1) noalias %from, ptr addrspace(1) %to) {
        %value = load i32, ptr addrspace(1) %from
        store i32 %value, ptr addrspace(1) %to
        ret void
    }";
    let mut emulator = load(&emulated_from_text(copy).unwrap(), 32, 0).unwrap();
    let [a, b] = [4, 4].map(|bytes| emulator.allocate(bytes).unwrap());
    emulator.launch(KernelId(0), 1, &[a, b]).unwrap();
    emulator.launch(KernelId(0), 1, &[b, a]).unwrap();
    assert!(matches!(fault_of(emulator.launch(KernelId(0), 1, &[a, a]).unwrap_err()), Violation::NotInvariant { .. }));

    let overwrite = "%place = getelementptr i1, ptr addrspace(1) @table, i32 %block
        store volatile i32 1, ptr addrspace(1) %place
        %result = add i32 0, 0";
    assert_eq!(violation(overwrite), Violation::Constant);
}

#[test]
fn a_barrier_that_not_all_reach_is_reported() {
    assert_eq!(violation(&branch(40, BARRIER, "")), Violation::Barrier { absent: 40 });
    let another = format!("call void @llvm.nvvm.nanosleep(i32 1) {BARRIER} call void @llvm.nvvm.nanosleep(i32 1)");
    assert!(matches!(violation(&branch(32, BARRIER, &another)), Violation::Barrier { .. }));
}

#[test]
fn a_warp_operation_that_not_all_reach_is_reported() {
    let sync = |mask| format!("call void @llvm.nvvm.bar.warp.sync(i32 {mask})");
    let operation = "bar.warp.sync";
    assert_computes(&branch(4, &sync(15), ""), |_| 0);
    assert_eq!(violation(&branch(4, &sync(31), "")), Violation::Warp { operation, mask: 31, absent: 4 });
    assert_eq!(violation(&branch(4, &sync(7), "")), Violation::NotInMask { operation, mask: 7 });
    let vote = "call i1 @llvm.nvvm.vote.any.sync(i32 -1, i1 true)";
    assert_eq!(violation(&branch(4, &sync(-1), vote)), Violation::Warp { operation, mask: !0, absent: 4 });
}

#[test]
fn a_deadlock_is_reported() {
    let never_unlocked = "br label %lock
        lock: %result = atomicrmw xchg ptr addrspace(1) %zeros, i32 1 acquire
        call void @llvm.nvvm.nanosleep(i32 1)
        %won = icmp eq i32 %result, 0
        br i1 %won, label %inside, label %lock
        inside:";
    assert_eq!(violation(never_unlocked), Violation::Deadlock);

    let waits_for_a_later_block = include_str!("scan.ll").replace("%own.status, i32 -1", "%own.status, i32 1");
    let mut emulator = load(&emulated_from_text(&waits_for_a_later_block).unwrap(), 32, 0).unwrap();
    assert_eq!(fault_of(launch(&mut emulator, 8, &[0; 256]).unwrap_err()), Violation::Deadlock);
}

#[test]
fn a_wait_for_a_block_that_may_not_have_started_is_reported() {
    let first_waits_for_second = library(
        "%is.first = icmp eq i32 %block, 0
        br i1 %is.first, label %wait, label %signal
        signal: store volatile i32 1, ptr addrspace(1) %zeros br label %end
        wait: %flag = load volatile i32, ptr addrspace(1) %zeros
        %is.set = icmp ne i32 %flag, 0
        br i1 %is.set, label %end, label %wait
        end: %result = add i32 0, 0",
    );
    let mut emulator = load(&first_waits_for_second.unwrap(), 32, 0).unwrap();
    let violations: Vec<_> = (0..12).map(|_| launch(&mut emulator, 2, &[0; 64]).err().map(fault_of)).collect();
    assert!(violations.contains(&None) && violations.contains(&Some(Violation::Deadlock)), "{violations:?}");
}

#[test]
fn what_cannot_be_emulated_is_refused() {
    let clock = library("%result = call i32 @llvm.nvvm.read.ptx.sreg.clock()").unwrap();
    assert!(matches!(load(&clock, 32, 0), Err(Error::UnknownOperation(name)) if name == "read.ptx.sreg.clock"));
    assert!(matches!(load(&clock, 48, 0), Err(Error::BlockSize { threads: 48, .. })));
    let pair = "%pair = call { i32, i1 } @llvm.nvvm.match.all.sync.i32p(i32 -1, i32 %thread)
        %result = extractvalue { i32, i1 } %pair, 0";
    assert!(matches!(library(pair), Err(toolchain::Error::NotEmulated(_))));
}
