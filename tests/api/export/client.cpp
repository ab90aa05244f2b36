// Uses two exported nets in one program. Linked with --wrap, so that it sees each allocation of the libraries'.
#include <atomic>
#include <cassert>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>
#include <vector>

#include "lenet.h"
#include "ssd.h"

static std::atomic<long> allocations, failing{-1};

extern "C" {
void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
void *__wrap_malloc(size_t size) { return allocations++ == failing ? nullptr : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return allocations++ == failing ? nullptr : __real_calloc(count, size); }
}

using Floats = std::vector<float>;

static Floats read(const char *path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  Floats values(file.tellg() / sizeof(float));
  assert(file.seekg(0).read((char *)values.data(), values.size() * sizeof(float)));
  return values;
}

static void assert_close(const float *found, size_t count, const Floats &expected) {
  assert(count == expected.size());
  for (size_t i = 0; i < count; i++) assert(std::fabs(found[i] - expected[i]) < 1e-5);
}

// On arrays that are aligned no more than a float must be.
static void classify(lenet_context *context, const Floats &digit, const Floats &expected) {
  Floats input(digit.size() + 1), output(11);
  std::copy(digit.begin(), digit.end(), input.begin() + 1);
  const void *inputs[] = {&input[1]};
  float *outputs[] = {&output[1]};
  assert(lenet_run(context, inputs, outputs) == LENET_OK);
  assert_close(outputs[0], 10, expected);
}

static void own_arena_and_no_allocations(const lenet_weights *weights) {
  alignas(LENET_ALIGNMENT) static char arena[LENET_ARENA_BYTES];
  size_t needed;
  assert(lenet_arena_bytes(nullptr, &needed) == LENET_OK && needed == sizeof arena);
  lenet_options options = {};
  lenet_context *context;
  options.arena = arena, options.arena_bytes = sizeof arena - 1;
  assert(lenet_create(weights, &options, &context) == LENET_SMALL_ARENA && !context);
  options.arena = arena + 4, options.arena_bytes = sizeof arena;
  assert(lenet_create(weights, &options, &context) == LENET_BAD_ARGUMENT);
  options.arena = arena;
  assert(lenet_create(weights, &options, &context) == LENET_OK);
  const lenet_tensor *input = lenet_input(context, 0);
  assert(!strcmp(input->name, "data") && input->rank == 4 && input->shape[3] == 28 && input->bytes == 4 * 784);
  assert(!lenet_input(context, 1) && !lenet_output(context, -1));
  assert(lenet_run(context, nullptr, nullptr) == LENET_BAD_ARGUMENT);
  memset(arena, 0xff, sizeof arena);
  const long before = allocations;
  classify(context, read("digit0.raw"), read("class0.raw"));
  assert(allocations == before && before > 0);
  lenet_destroy(context);
}

static void contexts_at_once(const lenet_weights *weights) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++)
    threads.emplace_back([=] {
      const Floats digit = read(i % 2 ? "digit1.raw" : "digit0.raw"), expected = read(i % 2 ? "class1.raw" : "class0.raw");
      lenet_options options = {};
      lenet_context *context;
      options.threads = i + 1;
      assert(lenet_create(weights, &options, &context) == LENET_OK);
      for (int run = 0; run < 200; run++) classify(context, digit, expected);
      lenet_destroy(context);
    });
  for (auto &thread : threads) thread.join();
}

// AddressSanitizer reports whatever a failure leaks.
static void each_allocation_fails(const char *path) {
  lenet_status status = LENET_OUT_OF_MEMORY;
  long which = 0;
  for (; status == LENET_OUT_OF_MEMORY; which++) {
    lenet_weights *weights;
    lenet_context *context = nullptr;
    failing = allocations + which;
    if (!(status = lenet_load_weights(path, &weights))) status = lenet_create(weights, nullptr, &context);
    lenet_destroy(context);
    lenet_free_weights(weights);
  }
  failing = -1;
  assert(status == LENET_OK && which > 2);
}

static void detect_at_another_size(const char *path) {
  const Floats file = read(path), image = read("image.raw");
  void *bytes = aligned_alloc(SSD_ALIGNMENT, SSD_WEIGHTS_BYTES);
  ssd_weights *weights;
  assert(ssd_use_weights(memcpy(bytes, file.data(), SSD_WEIGHTS_BYTES), SSD_WEIGHTS_BYTES, &weights) == SSD_OK);
  ssd_options options = {};
  ssd_context *context;
  const int64_t impossible[][4] = {{1, 4, 16, 16}, {1, 3, 2, 16}, {0, 3, 16, 16}, {1, 3, 1 << 20, 1 << 20}};
  for (const int64_t *shape : impossible) {
    options.shapes[0] = shape;
    assert(ssd_create(weights, &options, &context) == SSD_BAD_SHAPE);
  }
  const int64_t shape[] = {2, 3, 28, 20};
  options.shapes[0] = shape;
  assert(ssd_create(weights, &options, &context) == SSD_OK);
  Floats boxes(ssd_output(context, 0)->bytes / sizeof(float));
  const void *inputs[] = {image.data()};
  float *outputs[] = {boxes.data()};
  const long before = allocations;
  assert(ssd_run(context, inputs, outputs) == SSD_OK && allocations == before);
  assert_close(boxes.data(), ssd_output(context, 0)->count, read("boxes.raw"));
  assert(ssd_output(context, 0)->count < boxes.size());
  ssd_destroy(context);
  ssd_free_weights(weights);
  free(bytes);
}

int main(int, char **paths) {
  lenet_weights *weights;
  assert(lenet_load_weights(paths[2], &weights) == LENET_WRONG_WEIGHTS && !weights);
  assert(lenet_load_weights(paths[1], &weights) == LENET_OK);
  own_arena_and_no_allocations(weights);
  contexts_at_once(weights);
  each_allocation_fails(paths[1]);
  detect_at_another_size(paths[2]);
  lenet_free_weights(weights);
}
