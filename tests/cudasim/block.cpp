// A fiber runs until it ends or must wait for others. Fibers are made once, with makecontext, and
// then switch with the compiler's own setjmp, since swapcontext costs a system call.
#include "tests/cudasim/block.h"

#include "tests/cudasim/machine.h"
#include "tests/cudasim/ordering.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>

namespace cudasim {
namespace {

constexpr int WARP_THREADS = 32;
constexpr size_t STACK_BYTES = (128 << 10) + 256; // the odd size spreads the stacks over the cache

using JumpBuffer = std::array<void *, 5>;

enum class State { ready, at_barrier, at_exchange, finished };

struct Fiber {
  JumpBuffer jump;
  bool exists;
  State state;
  uint3 thread;
  int line;
  uint32_t mask;
  int source_lane;
  uint64_t offered;
  uint64_t received;
};

std::array<Fiber, MAX_BLOCK_THREADS> fibers;
char *stacks;
JumpBuffer scheduler;
Fiber *current;
KernelBody running_body;
const void *running_arguments;

[[noreturn]] __attribute__((noinline)) void jump_to(JumpBuffer &target) {
  __builtin_longjmp(target.data(), 1);
}

__attribute__((noinline)) void yield(State state) {
  current->state = state;
  if (__builtin_setjmp(current->jump.data()) == 0)
    jump_to(scheduler);
}

void fiber_main() {
  for (;;) {
    running_body(running_arguments);
    yield(State::finished);
  }
}

[[noreturn]] __attribute__((noinline)) void start_fiber(int index) {
  static ucontext_t context;
  if (!stacks)
    stacks =
        static_cast<char *>(mmap(nullptr, MAX_BLOCK_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (stacks == MAP_FAILED || getcontext(&context) != 0)
    fatal("cannot make a fiber");
  context.uc_stack.ss_sp = stacks + index * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  current->exists = true;
  setcontext(&context);
  fatal("cannot start a fiber");
}

__attribute__((noinline)) void resume(int index) {
  current = &fibers[index];
  running.thread = current->thread;
  stamps.own = stamps.phase + index;
  if (__builtin_setjmp(scheduler.data()) != 0)
    return;
  if (current->exists)
    jump_to(current->jump);
  start_fiber(index);
}

// Completes the exchange of the thread at `index`, if all the lanes of its mask have arrived.
bool complete_exchange(int index, int threads) {
  Fiber *warp = &fibers[index - index % WARP_THREADS];
  const int lanes = std::min(WARP_THREADS, threads - (index - index % WARP_THREADS));
  const uint32_t mask = fibers[index].mask;
  const auto takes_part = [&](int lane) {
    return lane < lanes && (mask >> lane & 1) && warp[lane].state != State::finished;
  };
  if (!takes_part(index % WARP_THREADS))
    fatal("thread %d shuffles with a mask that leaves it out", index);
  for (int lane = 0; lane < lanes; lane++)
    if (takes_part(lane) && (warp[lane].state != State::at_exchange || warp[lane].mask != mask))
      return false;
  uint64_t all = UINT64_MAX;
  for (int lane = 0; lane < lanes; lane++)
    all &= takes_part(lane) ? warp[lane].offered : UINT64_MAX;
  for (int lane = 0; lane < lanes; lane++) {
    if (!takes_part(lane))
      continue;
    const int source = warp[lane].source_lane;
    if (source >= 0 && !takes_part(source))
      fatal("a shuffle reads lane %d, which takes no part in it", source);
    warp[lane].received = source >= 0 ? warp[source].offered : source == ALL_LANES ? all : 0;
    for (int other = 0; source == MATCHING_LANES && other < lanes; other++)
      if (takes_part(other) && warp[other].offered == warp[lane].offered)
        warp[lane].received |= 1U << other;
    warp[lane].state = State::ready;
  }
  return true;
}

void complete_barrier(int threads) {
  counts.barriers++;
  uint64_t votes = 0;
  for (int index = 0; index < threads; index++) {
    if (fibers[index].state != State::at_barrier || fibers[index].line != fibers[0].line)
      fatal("the threads of block (%u,%u,%u) do not all reach the same barrier or shuffle",
            running.block.x, running.block.y, running.block.z);
    votes += fibers[index].offered;
  }
  for (int index = 0; index < threads; index++) {
    fibers[index].received = votes;
    fibers[index].state = State::ready;
  }
  begin_phase(threads);
}

} // namespace

Coordinates running;
thread_local bool is_in_kernel = false;

int block_barrier(bool vote, int line) {
  current->offered = vote;
  current->line = line;
  yield(State::at_barrier);
  return int(current->received);
}

uint64_t warp_exchange(uint32_t mask, uint64_t value, int source_lane) {
  current->offered = value;
  current->mask = mask;
  current->source_lane = source_lane;
  yield(State::at_exchange);
  return current->received;
}

void run_block(KernelBody body, const void *arguments) {
  const dim3 size = running.block_size;
  const int threads = int(size.x * size.y * size.z);
  for (unsigned index = 0; index < unsigned(threads); index++) {
    fibers[index].state = State::ready;
    fibers[index].thread = {index % size.x, index / size.x % size.y, index / (size.x * size.y)};
  }
  running_body = body;
  running_arguments = arguments;
  begin_block();
  begin_phase(threads);
  is_in_kernel = true;
  for (;;) {
    int finished = 0;
    for (int index = threads - 1; index >= 0; index--) { // not the order that code may count on
      if (fibers[index].state == State::ready)
        resume(index);
      finished += fibers[index].state == State::finished;
    }
    if (finished == threads)
      break;
    bool exchanged = false;
    for (int index = 0; index < threads; index++)
      if (fibers[index].state == State::at_exchange)
        exchanged |= complete_exchange(index, threads);
    if (!exchanged)
      complete_barrier(threads);
  }
  is_in_kernel = false;
}

bool is_on_a_fiber_stack(const void *address) {
  return uintptr_t(address) - uintptr_t(stacks) < MAX_BLOCK_THREADS * STACK_BYTES;
}

} // namespace cudasim
