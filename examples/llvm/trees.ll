; The program that collector.c runs: it builds binary trees, and adds up their nodes.
;
; Pointers to the heap are in address space 1. The pass rewrite-statepoints-for-gc turns each call into a statepoint
; that lists those which are live across it.

%Node = type { ptr addrspace(1), ptr addrspace(1), i64 }

declare ptr addrspace(1) @allocate_node()

; Children are made by %builder, and theirs by %other, so that native and JIT frames can alternate.
define ptr addrspace(1) @build(i64 %depth, ptr %builder, ptr %other) uwtable gc "statepoint-example" {
  %node = call ptr addrspace(1) @allocate_node() [ "deopt"(i64 %depth) ]
  %right = getelementptr %Node, ptr addrspace(1) %node, i64 0, i32 1
  %value = getelementptr %Node, ptr addrspace(1) %node, i64 0, i32 2
  %is_leaf = icmp eq i64 %depth, 0
  br i1 %is_leaf, label %done, label %children
children:
  %less = sub i64 %depth, 1
  ; The order of the children alternates. So a pointer into the middle of the node is live, and must move with it.
  %is_odd = trunc i64 %depth to i1
  %first_field = select i1 %is_odd, ptr addrspace(1) %node, ptr addrspace(1) %right
  %second_field = select i1 %is_odd, ptr addrspace(1) %right, ptr addrspace(1) %node
  %first = call ptr addrspace(1) %builder(i64 %less, ptr %other, ptr %builder)
  store ptr addrspace(1) %first, ptr addrspace(1) %first_field
  %second = call ptr addrspace(1) %builder(i64 %less, ptr %other, ptr %builder)
  store ptr addrspace(1) %second, ptr addrspace(1) %second_field
  br label %done
done:
  store i64 %depth, ptr addrspace(1) %value
  ret ptr addrspace(1) %node
}

define internal i64 @sum(ptr addrspace(1) %node) uwtable gc "statepoint-example" {
  %is_null = icmp eq ptr addrspace(1) %node, null
  br i1 %is_null, label %none, label %some
none:
  ret i64 0
some:
  %left = load ptr addrspace(1), ptr addrspace(1) %node
  %left_sum = call i64 @sum(ptr addrspace(1) %left)
  %right_field = getelementptr %Node, ptr addrspace(1) %node, i64 0, i32 1
  %right = load ptr addrspace(1), ptr addrspace(1) %right_field
  %right_sum = call i64 @sum(ptr addrspace(1) %right)
  %value_field = getelementptr %Node, ptr addrspace(1) %node, i64 0, i32 2
  %value = load i64, ptr addrspace(1) %value_field
  %children = add i64 %left_sum, %right_sum
  %total = add i64 %children, %value
  ret i64 %total
}

; Keeps one tree while it makes others that become garbage.
define i64 @grow(i64 %depth, i64 %rounds, ptr %builder, ptr %other) uwtable gc "statepoint-example" {
start:
  %kept = call ptr addrspace(1) %builder(i64 %depth, ptr %other, ptr %builder)
  br label %loop
loop:
  %round = phi i64 [0, %start], [%next, %loop]
  %before = phi i64 [0, %start], [%total, %loop]
  %tree = call ptr addrspace(1) %builder(i64 %depth, ptr %other, ptr %builder)
  %tree_sum = call i64 @sum(ptr addrspace(1) %tree)
  %total = add i64 %before, %tree_sum
  %next = add i64 %round, 1
  %more = icmp slt i64 %next, %rounds
  br i1 %more, label %loop, label %done
done:
  %kept_sum = call i64 @sum(ptr addrspace(1) %kept)
  %result = add i64 %total, %kept_sum
  ret i64 %result
}
