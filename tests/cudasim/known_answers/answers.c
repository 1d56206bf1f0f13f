#include "tests/cudasim/known_answers/probes.h"
#include "tests/support/guarded.h"

enum { WORDS_GIVEN = 128 };

static const dim3 one = {1, 1, 1};

static dim3 line_of(unsigned count) {
  return (dim3){count, 1, 1};
}

/* Word `i` starts as `i`, unless `first` gives it. */
static uint32_t *run(probe which, dim3 grid, dim3 block, const uint32_t *first, unsigned given) {
  uint32_t words[WORDS_GIVEN];
  for (unsigned index = 0; index < WORDS_GIVEN; index++)
    words[index] = index < given ? first[index] : index;
  guarded memory = guard_output(EMBQ_DTYPE_I32, WORDS_GIVEN, 1, (placement){0});
  cr_assert(cudaSetDevice(target.index) == cudaSuccess);
  cr_assert(cudaMemcpyAsync(memory.view.data, words, sizeof words, cudaMemcpyHostToDevice, NULL) ==
            cudaSuccess);
  cr_assert(launch_probe(which, grid, block, memory.view.data) == cudaSuccess);
  return guard_release(&memory);
}

GPU_CASE(threads_know_their_place) {
  const uint32_t *words = run(PROBE_COORDINATES, (dim3){2, 3, 2}, (dim3){4, 2, 1}, NULL, 0);
  cr_assert(words[0] == 0 && words[7] == 0x13 && words[8] == 0x100 && words[21] == 0x1011);
  cr_assert(words[95] == 0x12113 && words[96] == 96);
}

GPU_CASE(each_block_has_its_own_shared_memory) {
  const uint32_t *words = run(PROBE_SHARED_MEMORY, line_of(2), line_of(64), NULL, 0);
  for (unsigned index = 0; index < 128; index++)
    cr_assert(words[index] == (index ^ 63));
}

GPU_CASE(barriers_count_votes) {
  const uint32_t *words = run(PROBE_VOTES, one, line_of(100), NULL, 0);
  cr_assert(words[0] == 3410 && words[99] == 3410);
}

GPU_CASE(a_warps_vote_leaves_out_threads_that_have_ended) {
  const uint32_t *words = run(PROBE_WARP_VOTES, one, line_of(96), NULL, 0);
  cr_assert(words[0] == 1 && words[30] == 1 && words[32] == 0 && words[62] == 0 && words[64] == 1);
}

GPU_CASE(shuffles_stay_within_a_warp) {
  const uint32_t *words = run(PROBE_SHUFFLES, one, line_of(96), NULL, 0);
  for (unsigned index = 0; index < 96; index++)
    cr_assert(words[index] == (index ^ 5));
}

GPU_CASE(lanes_find_their_matches_and_shuffle_under_masks_of_their_own) {
  const uint32_t *words = run(PROBE_MATCHES, one, line_of(64), NULL, 0);
  for (unsigned index = 0; index < 64; index++) {
    const unsigned first_lane = index % 32 % 3;
    cr_assert(words[index] == (index / 32 * 32 + first_lane) * 100 + (first_lane < 2 ? 11 : 10));
  }
}

GPU_CASE(atomics_lose_nothing) {
  const uint32_t expected[] = {0, 151, (uint32_t)-299, 299, 40, 11, 60};
  SAME_BYTES(run(PROBE_ATOMICS, line_of(3), line_of(100), NULL, 0), expected, sizeof expected);
}

GPU_CASE(a_relaxed_load_sees_the_word_from_before_or_after_a_store) {
  const uint32_t *words = run(PROBE_RELAXED_ACCESSES, line_of(2), line_of(60), NULL, 0);
  for (unsigned index = 4; index < 124; index++)
    cr_assert(words[index] == 4 && words[1] == 50);
}

GPU_CASE(byte_perm_picks_by_nibble) {
  const uint32_t given[] = {0x33221100, 0x77665544, 0x7052};
  cr_assert(run(PROBE_BYTE_PERMUTE, one, one, given, 3)[2] == 0x77005522);
}

GPU_CASE(dot_products_are_unsigned_and_a_funnel_shift_wraps_at_32) {
  const uint32_t given[] = {0x80030201, 0xf0070605, 36};
  const uint32_t expected[] = {36 + 1 * 5 + 2 * 6 + 3 * 7 + 0x80 * 0xf0,
                               36 + 0x0201 * 5 + 0x8003 * 6, 36 + 0x0201 * 7 + 0x8003 * 0xf0,
                               0x58003020};
  SAME_BYTES(run(PROBE_INTEGER_PRODUCTS, one, one, given, 3) + 3, expected, sizeof expected);
}

GPU_CASE(floats_round_as_ieee_says) {
  /* Two ties, the least fp16, 1 + 2^-12 twice, a subnormal, 3, and the two zeros. */
  const uint32_t given[] = {0x3f803000, 0x3f808000, 1,          0x3f800800, 0x3f800800,
                            3,          0x40400000, 0x80000000, 0};
  const uint32_t expected[] = {0x3c02,     0x3f80, 0x33800000, 0x3a000000,
                               0x3a000400, 6,      0x3eaaaaab, 0};
  SAME_BYTES(run(PROBE_FLOATS, one, one, given, 9), expected, sizeof expected);
}

GPU_CASE(an_impossible_launch_is_refused_and_leaves_the_gpu_usable) {
  const dim3 shapes[][2] = {{{0, 1, 1}, one}, {{1, 65536, 1}, one}, {one, {1025, 1, 1}}};
  for (int index = 0; index < EMBQ_COUNT_OF(shapes); index++) {
    cr_assert(launch_probe(PROBE_VOTES, shapes[index][0], shapes[index][1], NULL) != cudaSuccess);
    cr_assert(cudaGetLastError() != cudaSuccess);
    cr_assert(cudaGetLastError() == cudaSuccess);
  }
  cr_assert(run(PROBE_VOTES, one, line_of(100), NULL, 0)[0] == 3410);
}

GPU_CASE(allocating_spoils_a_capture) {
  cudaStream_t stream;
  cudaGraph_t graph;
  void *memory;
  cr_assert(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  cr_assert(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  cr_assert(cudaMalloc(&memory, 4) == cudaErrorStreamCaptureUnsupported);
  cr_assert(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
  cr_assert(cudaStreamDestroy(stream) == cudaSuccess);
}

GPU_CASE(only_recorded_events_that_keep_time_give_a_time) {
  cudaEvent_t events[3];
  float milliseconds = -1;
  for (int index = 0; index < 3; index++)
    cr_assert(cudaEventCreateWithFlags(&events[index], index == 2 ? cudaEventDisableTiming : 0) ==
              cudaSuccess);
  cr_assert(cudaEventElapsedTime(&milliseconds, events[0], events[1]) ==
            cudaErrorInvalidResourceHandle);
  for (int index = 0; index < 3; index++)
    cr_assert(cudaEventRecord(events[index], NULL) == cudaSuccess);
  cr_assert(cudaEventSynchronize(events[2]) == cudaSuccess);
  cr_assert(cudaEventElapsedTime(&milliseconds, events[0], events[2]) ==
            cudaErrorInvalidResourceHandle);
  cr_assert(cudaEventElapsedTime(&milliseconds, events[0], events[1]) == cudaSuccess);
  cr_assert(milliseconds >= 0);
  for (int index = 0; index < 3; index++)
    cr_assert(cudaEventDestroy(events[index]) == cudaSuccess);
}
