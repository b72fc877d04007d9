; The running sums of one i32 for each thread, in one pass. A block's status is 0 until it holds 2^32 + its last sum.

@shared = external addrspace(3) global [0 x i32], align 16

define internal i32 @step(i32 %value, i32 %distance) {
  %lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()
  %below = call i32 @llvm.nvvm.shfl.sync.up.i32(i32 -1, i32 %value, i32 %distance, i32 0)
  %exists = icmp uge i32 %lane, %distance
  %sum = add i32 %value, %below
  %result = select i1 %exists, i32 %sum, i32 %value
  ret i32 %result
}

define ptx_kernel void @k(ptr addrspace(1) %values, ptr addrspace(1) %status) {
start:
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %warp = lshr i32 %thread, 5
  %first = mul i32 %block, %threads
  %index = add i32 %first, %thread
  %place = getelementptr i32, ptr addrspace(1) %values, i32 %index
  %own.status = getelementptr i64, ptr addrspace(1) %status, i32 %block
  %value = load i32, ptr addrspace(1) %place
  %of2 = call i32 @step(i32 %value, i32 1)
  %of4 = call i32 @step(i32 %of2, i32 2)
  %of8 = call i32 @step(i32 %of4, i32 4)
  %of16 = call i32 @step(i32 %of8, i32 8)
  %in.warp = call i32 @step(i32 %of16, i32 16)
  %last.lane = icmp eq i32 %lane, 31
  br i1 %last.lane, label %share, label %gather
share:
  %own.total = getelementptr i32, ptr addrspace(3) @shared, i32 %warp
  store i32 %in.warp, ptr addrspace(3) %own.total
  br label %gather
gather:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %total.place = getelementptr i32, ptr addrspace(3) @shared, i32 %lane
  %total = load i32, ptr addrspace(3) %total.place
  %earlier = icmp ult i32 %lane, %warp
  %term = select i1 %earlier, i32 %total, i32 0
  %before.warp = call i32 @llvm.nvvm.redux.sync.add(i32 %term, i32 -1)
  %in.block = add i32 %before.warp, %in.warp
  %first.block = icmp eq i32 %block, 0
  %waits = select i1 %first.block, i1 false, i1 %last.lane
  br i1 %waits, label %wait, label %finish
wait:
  %previous = getelementptr i64, ptr addrspace(1) %own.status, i32 -1
  %word = load atomic i64, ptr addrspace(1) %previous syncscope("device") acquire, align 8
  %found = trunc i64 %word to i32
  %empty = icmp eq i64 %word, 0
  br i1 %empty, label %wait, label %finish
finish:
  %known = phi i32 [ 0, %gather ], [ %found, %wait ]
  %before.block = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %known, i32 31, i32 31)
  %sum = add i32 %before.block, %in.block
  store i32 %sum, ptr addrspace(1) %place
  %next = add i32 %thread, 1
  %last.thread = icmp eq i32 %next, %threads
  br i1 %last.thread, label %publish, label %end
publish:
  %wide = zext i32 %sum to i64
  %full = or i64 %wide, u0x100000000
  store atomic i64 %full, ptr addrspace(1) %own.status syncscope("device") release, align 8
  br label %end
end:
  ret void
}
