/* Runs a grid. A block's threads are fibers, and each warp runs as far as it can before the next one starts, in an
   order that changes from block to block, so that a missing barrier gives a wrong result. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

extern "C" {
struct Index { unsigned x; } threadIdx, blockIdx;
const char *emulated_fault;
}

enum State { DONE, READY, AT_WARP, AT_BLOCK };
static const int MOST_THREADS = 1024, STACK_BYTES = 1 << 17;
static struct Fiber { jmp_buf resume; State state; bool exists; int exchanges; } fibers[MOST_THREADS];
static unsigned exchanged[MOST_THREADS / 32][2][32][8];
static jmp_buf scheduler;
static void (*kernel)(const void *);
static const void *table;

static __attribute__((noinline)) void pause_as(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void live() {
  for (;;) kernel(table), pause_as(DONE);
}

static __attribute__((noinline)) void resume(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibers[thread].exists) _longjmp(fibers[thread].resume, 1);
  static ucontext_t context;
  fibers[thread].exists = true;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, live, 0);
  setcontext(&context);
}

extern "C" void wait_for_block() { pause_as(AT_BLOCK); }

extern "C" const unsigned (*wait_for_warp(const unsigned *words, int count))[8] {
  unsigned (*lanes)[8] = exchanged[threadIdx.x / 32][fibers[threadIdx.x].exchanges++ % 2];
  memcpy(lanes[threadIdx.x % 32], words, 4 * count);
  pause_as(AT_WARP);
  return lanes;
}

/* Lets all of these threads go on if they are in `state`. It is a fault if only some are. */
static bool release(int first, int count, State state, const char *fault) {
  int waiting = 0;
  for (int i = first; i < first + count; i++)
    if (fibers[i].state == state) fibers[i].state = READY, waiting++;
  if (waiting && waiting != count) emulated_fault = fault;
  return waiting;
}

static void run_block(int threads) {
  for (int i = 0; i < threads; i++) fibers[i].state = READY, fibers[i].exchanges = 0;
  do {
    for (int turn = 0; turn < threads; turn += 32) {
      const int first = blockIdx.x % 2 ? threads - 32 - turn : turn;
      do {
        for (int i = first; i < first + 32; i++)
          if (fibers[i].state == READY) resume(i);
      } while (release(first, 32, AT_WARP, "only part of a warp reached a shuffle or a matrix instruction"));
    }
  } while (release(0, threads, AT_BLOCK, "only part of a block reached a barrier"));
}

/* Blocks go last to first, since nothing may depend on their order. Returns what went wrong, if anything. */
extern "C" const char *launch(void (*enter)(const void *), void (*poison)(), const void *arguments, int blocks, int threads, int waits) {
  kernel = enter, table = arguments, emulated_fault = 0;
  for (blockIdx.x = blocks; blockIdx.x--;) {
    if (waits) poison(), run_block(threads);
    else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) enter(arguments);
  }
  return emulated_fault;
}
