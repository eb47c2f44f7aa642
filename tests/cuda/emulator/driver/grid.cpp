// Runs a grid, one thread at a time. If the kernel synchronises, each thread of a block is a fiber
// that runs until it must wait. A warp gets as far ahead as it can, to expose missing barriers.
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "driver.h"

namespace emulator {

Dim3 threadIdx, blockIdx, blockDim, gridDim;
void* dynamic_shared;

namespace {

enum class State { ready, at_warp_barrier, at_block_barrier, exited };

struct Thread {
  Dim3 index;
  State state;
  int line, source;  // The arguments of the barrier that it waits at.
  unsigned mask;
  unsigned long long offered, received;
  jmp_buf continuation;
  std::unique_ptr<Guarded> stack;
};

// Plain data, because a signal handler fills it in.
struct Fault {
  CUresult code;
  const char* what;
  int line;
} fault;

Thread threads[MAX_THREADS];
Thread* running;
const Launch* launch;
jmp_buf scheduler, abandon_grid;
thread_local bool inside_grid;

[[noreturn]] void fail(CUresult code, const char* what, int line = 0) {
  fault = {code, what, line};
  _longjmp(abandon_grid, 1);
}

// While it lives, a crash on this thread fails the launch instead of ending the process.
class CrashCatcher {
 public:
  CrashCatcher() {
    struct sigaction action = {};
    action.sa_handler = handle;
    action.sa_flags = SA_NODEFER | SA_ONSTACK;  // The handler leaves by longjmp.
    for (int signal : SIGNALS) sigaction(signal, &action, &previous[signal]);
    inside_grid = true;
  }
  ~CrashCatcher() {
    inside_grid = false;
    restore();
  }

 private:
  static void restore() {
    for (int signal : SIGNALS) sigaction(signal, &previous[signal], nullptr);
  }
  static void handle(int signal) {
    if (!inside_grid) return restore();  // The instruction runs again and meets its own handler.
    if (signal == SIGFPE) fail(CUDA_ERROR_LAUNCH_FAILED, "integer division by zero or overflow");
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access");
  }

  static constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE};
  static inline struct sigaction previous[NSIG];
};

void suspend(State state) {
  running->state = state;
  if (!_setjmp(running->continuation)) _longjmp(scheduler, 1);
}

void fiber_main() {
  while (true) {
    suspend(State::exited);
    launch->kernel->call(launch->arguments);
  }
}

// ucontext is the portable way onto a new stack. Its switches make a system call, so all but the
// first use longjmp.
void create_fiber(Thread& thread) {
  // The sizes differ so that the tops of the stacks fall in different cache sets.
  thread.stack = std::make_unique<Guarded>((1 << 20) - (&thread - threads) * 192, 4096);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = thread.stack->data, .ss_flags = 0, .ss_size = thread.stack->size};
  makecontext(&context, fiber_main, 0);
  running = &thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(Thread& thread) {
  running = &thread;
  threadIdx = thread.index;
  if (!_setjmp(scheduler)) _longjmp(thread.continuation, 1);
}

// Odd blocks run backwards, so that a race shows whichever order it happens to need.
template <class Visit> void in_turn(size_t count, Visit visit) {
  bool backwards = (blockIdx.x ^ blockIdx.y ^ blockIdx.z) & 1;
  for (size_t i = 0; i < count; ++i) visit(backwards ? count - 1 - i : i);
}

// Releases each group of lanes that has fully arrived, and returns whether there was one.
bool release_lanes(std::span<Thread> warp) {
  bool released = false;
  for (Thread& first : warp) {
    if (first.state != State::at_warp_barrier) continue;
    unsigned arrived = 0, live = 0;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      const Thread& thread = warp[lane];
      live |= unsigned(thread.state != State::exited) << lane;
      arrived |= unsigned(thread.state == first.state && thread.mask == first.mask) << lane;
    }
    if (arrived != (first.mask & live)) continue;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      if (!(arrived >> lane & 1)) continue;
      Thread& thread = warp[lane];
      thread.received = arrived >> thread.source & 1 ? warp[thread.source].offered : ~0ull;
      thread.state = State::ready;
    }
    released = true;
  }
  return released;
}

void run_warp(std::span<Thread> warp) {
  do {
    in_turn(warp.size(), [&](size_t lane) {
      if (warp[lane].state == State::ready) resume(warp[lane]);
    });
  } while (release_lanes(warp));
  for (Thread& thread : warp) {
    if (thread.state != State::at_warp_barrier) continue;
    threadIdx = thread.index;
    fail(CUDA_ERROR_LAUNCH_FAILED, "divergent warp: the mask is not the lanes that arrive",
         thread.line);
  }
}

// Releases the block from its barrier, or returns false if every thread has exited.
bool release_block(std::span<Thread> block) {
  auto waiter = std::ranges::find(block, State::at_block_barrier, &Thread::state);
  if (waiter == block.end()) return false;
  int count = 0;
  for (Thread& thread : block) {
    threadIdx = thread.index;
    if (thread.state != State::at_block_barrier || thread.line != waiter->line)
      fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: never reached", waiter->line);
    count += thread.offered;
  }
  for (Thread& thread : block) {
    thread.received = count;
    thread.state = State::ready;
  }
  return true;
}

void run_block(std::span<Thread> block) {
  if (!launch->kernel->synchronises) {
    return in_turn(block.size(), [&](size_t i) {
      threadIdx = block[i].index;
      launch->kernel->call(launch->arguments);
    });
  }
  for (Thread& thread : block) thread.state = State::ready;
  do {
    in_turn(round_up(block.size(), WARP) / WARP, [&](size_t warp) {
      run_warp(block.subspan(warp * WARP, std::min<size_t>(WARP, block.size() - warp * WARP)));
    });
  } while (release_block(block));
}

unsigned long long wait(State barrier, unsigned long long value, int line) {
  if (!launch->kernel->synchronises)
    fail(CUDA_ERROR_LAUNCH_FAILED, "reached a barrier that NVRTC took for dead code", line);
  running->offered = value;
  running->line = line;
  suspend(barrier);
  return running->received;
}

std::string spelt(Dim3 index) { return text("(", index.x, ", ", index.y, ", ", index.z, ")"); }

}  // namespace

int sync_block(bool predicate, int line) { return wait(State::at_block_barrier, predicate, line); }

unsigned long long sync_warp(unsigned mask, unsigned long long value, int source, int line) {
  running->mask = mask;
  running->source = source;
  return wait(State::at_warp_barrier, value, line);
}

void trap(int line) { fail(CUDA_ERROR_LAUNCH_FAILED, "trap", line); }

void run_grid(const Launch& next, void* static_shared, size_t static_shared_bytes) {
  launch = &next;
  running = threads;
  gridDim = next.grid;
  blockDim = next.block;
  std::span block(threads, blockDim.x * blockDim.y * blockDim.z);
  for (unsigned i = 0; i < block.size(); ++i) {
    block[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    if (next.kernel->synchronises && !block[i].stack) create_fiber(block[i]);
  }
  Guarded dynamic(next.dynamic_shared_bytes, 16);
  dynamic_shared = dynamic.data;

  CrashCatcher catcher;
  if (_setjmp(abandon_grid)) {
    for (Thread& thread : threads) thread.stack.reset();  // They stopped in mid-kernel.
    throw Error{fault.code,
                text(next.kernel->name, ", block ", spelt(blockIdx), ", thread ", spelt(threadIdx),
                     ": ", fault.what, fault.line ? text(" at line ", fault.line) : "")};
  }
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        memset(static_shared, POISON, static_shared_bytes);
        memset(dynamic.data, POISON, dynamic.size);
        run_block(block);
      }
}

// g++ compiles its alignment and bounds checks into calls to these.
struct SourceLocation {
  const char* file;
  int line;
};

extern "C" void __ubsan_handle_type_mismatch_v1_abort(const SourceLocation* where) {
  fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address", where->line);
}

extern "C" void __ubsan_handle_out_of_bounds_abort(const SourceLocation* where) {
  fail(CUDA_ERROR_ILLEGAL_ADDRESS, "array index out of bounds", where->line);
}

}  // namespace emulator
