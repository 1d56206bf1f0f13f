/* Bugs in kernels, and in the use of CUDA and NCCL, that the simulator must catch. */
#include "tests/cudasim/cudasim.h"
#include "tests/cudasim/planted_bugs/bugs.h"
#include "tests/cudasim/planted_bugs/catching.h"
#include "tests/cudasim/stand_ins.h"
#include "tests/support/files.h"

#include <stdlib.h>

enum { BYTES = BUG_WORDS * sizeof(int) };

static kernel_bug chosen_bug;

static int *zeroed_words(void) {
  void *words;
  must(cudaMalloc(&words, BYTES));
  must(cudaMemsetAsync(words, 0, BYTES, NULL));
  must(cudaDeviceSynchronize());
  return words;
}

static cudaStream_t new_stream(void) {
  cudaStream_t stream;
  must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static void add_one(int *words, cudaStream_t stream) {
  must(launch_bug(BUG_WRITE_PAST_THE_END, false, words, stream));
}

static void run_chosen_kernel(bool planted) {
  must(launch_bug(chosen_bug, planted, zeroed_words(), NULL));
}

#define KERNEL_BUG(name, bug, diagnosis)                                                           \
  Test(cuda, name) {                                                                               \
    chosen_bug = bug;                                                                              \
    expect_caught(run_chosen_kernel, diagnosis);                                                   \
  }

KERNEL_BUG(write_past_the_end, BUG_WRITE_PAST_THE_END, "out of bounds")
KERNEL_BUG(read_before_the_start, BUG_READ_BEFORE_THE_START, "out of bounds")
KERNEL_BUG(misaligned_vector, BUG_MISALIGNED_VECTOR, "misaligned")
KERNEL_BUG(misaligned_load, BUG_MISALIGNED_LOAD, "misaligned")
KERNEL_BUG(shared_overrun, BUG_SHARED_OVERRUN, "out of bounds")
KERNEL_BUG(shared_unwritten, BUG_SHARED_UNWRITTEN, "nothing has written")
KERNEL_BUG(no_barrier_before_reading, BUG_NO_BARRIER_BEFORE_READING, "a write by another thread")
KERNEL_BUG(no_barrier_before_reuse, BUG_NO_BARRIER_BEFORE_REUSE, "a read by another thread")
KERNEL_BUG(blocks_share_a_word, BUG_BLOCKS_SHARE_A_WORD, "another block: a race")
KERNEL_BUG(plain_read_of_a_counter, BUG_PLAIN_READ_OF_A_COUNTER, "conflicts with an atomic")
KERNEL_BUG(divergent_barrier, BUG_DIVERGENT_BARRIER, "same barrier")
KERNEL_BUG(shuffle_from_an_exited_lane, BUG_SHUFFLE_FROM_AN_EXITED_LANE, "takes no part")

static cudasim_counts sectors_of(kernel_bug bug, bool planted) {
  int *words = zeroed_words();
  cudasim_count_sectors(words, BYTES);
  must(launch_bug(bug, planted, words, NULL));
  must(cudaDeviceSynchronize());
  return cudasim_get_counts();
}

/* These bugs kill nothing, and show only in the counts. Each kernel stores every word once. */
Test(cuda, wasted_sectors_are_counted) {
  const int64_t needed = BYTES / 32;
  cudasim_counts counts = sectors_of(BUG_UNCOALESCED, false);
  cr_assert(counts.sectors_requested == needed && counts.sectors_touched == needed);
  counts = sectors_of(BUG_UNCOALESCED, true);
  cr_assert(counts.sectors_requested == 4 * needed && counts.sectors_touched == 2 * needed);
  counts = sectors_of(BUG_VECTOR_IN_PIECES, false);
  cr_assert(counts.sectors_requested == needed && counts.sectors_touched == needed);
  counts = sectors_of(BUG_VECTOR_IN_PIECES, true);
  cr_assert(counts.sectors_requested == 4 * needed && counts.sectors_touched == needed);
}

HOST_BUG(kernel_reads_unwritten_memory, "nothing has written") {
  void *fresh;
  must(cudaMalloc(&fresh, BYTES));
  add_one(planted ? fresh : zeroed_words(), NULL);
}

HOST_BUG(kernel_uses_freed_memory, "freed memory") {
  int *words = zeroed_words();
  must(cudaFree(planted ? words : zeroed_words()));
  add_one(words, NULL);
}

HOST_BUG(host_counts_on_freeing_to_wait, "freed memory") {
  int *words = zeroed_words();
  add_one(words, new_stream());
  if (!planted)
    must(cudaDeviceSynchronize());
  must(cudaFree(words));
}

HOST_BUG(default_stream_is_taken_to_order_a_non_blocking_one, "a missing wait") {
  int *words = zeroed_words();
  cudaStream_t stream;
  must(cudaStreamCreateWithFlags(&stream, planted ? cudaStreamNonBlocking : cudaStreamDefault));
  add_one(words, stream);
  add_one(words, NULL);
  add_one(words, stream);
}

HOST_BUG(kernel_is_given_host_memory, "not pinned") {
  void *pinned;
  must(cudaHostAlloc(&pinned, BYTES, cudaHostAllocMapped));
  add_one(planted ? temporary(BYTES) : pinned, NULL);
}

HOST_BUG(kernel_runs_on_the_wrong_device, "wrong device") {
  must(cudaSetDevice(1));
  int *words = zeroed_words();
  must(cudaSetDevice(planted ? 2 : 1));
  add_one(words, NULL);
}

HOST_BUG(stream_belongs_to_another_device, "cudaErrorInvalidResourceHandle") {
  must(cudaSetDevice(planted ? 2 : 1));
  cudaStream_t stream = new_stream();
  must(cudaSetDevice(1));
  add_one(zeroed_words(), stream);
}

HOST_BUG(host_touches_device_memory, "touched by the host") {
  volatile int *words = zeroed_words();
  if (planted)
    words[0] = 1;
}

HOST_BUG(copy_runs_past_the_end, "out of bounds") {
  must(cudaMemcpyAsync(zeroed_words(), temporary(BYTES + 1), BYTES + planted,
                       cudaMemcpyHostToDevice, NULL));
}

HOST_BUG(copy_has_the_wrong_direction, "kind") {
  must(cudaMemcpyAsync(zeroed_words(), temporary(BYTES), BYTES,
                       planted ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice, NULL));
}

HOST_BUG(stream_does_not_wait_for_another, "a missing wait") {
  int *words = zeroed_words();
  cudaStream_t producer = new_stream();
  cudaStream_t consumer = new_stream();
  cudaEvent_t produced;
  must(cudaEventCreateWithFlags(&produced, cudaEventDisableTiming));
  add_one(words, producer);
  must(cudaEventRecord(produced, producer));
  if (!planted)
    must(cudaStreamWaitEvent(consumer, produced, 0));
  add_one(words, consumer);
}

HOST_BUG(host_waits_for_the_wrong_stream, "a missing wait") {
  int *words = zeroed_words();
  cudaStream_t producer = new_stream();
  add_one(words, producer);
  must(cudaStreamSynchronize(planted ? NULL : producer));
  must(cudaMemcpyAsync(temporary(BYTES), words, BYTES, cudaMemcpyDeviceToHost, NULL));
}

HOST_BUG(host_reads_a_result_without_waiting, "a wrong result") {
  int *words = zeroed_words();
  int *result = temporary(BYTES);
  add_one(words, NULL);
  must(cudaMemcpyAsync(result, words, BYTES, cudaMemcpyDeviceToHost, NULL));
  if (!planted)
    must(cudaStreamSynchronize(NULL));
  must_be_right(result[0] == 1);
}

#define nccl cudasim_nccl_functions

static void finish_call(void *comm) {
  for (int state = EMBQ_NCCL_IN_PROGRESS; state == EMBQ_NCCL_IN_PROGRESS;)
    (void)nccl.ncclCommGetAsyncError(comm, &state);
}

/* Two nonblocking ranks, on devices 0 and 1, which one thread drives. */
static void start_ranks(void *comms[2], int *words[2]) {
  embq_nccl_id id;
  embq_nccl_config config = {sizeof config, EMBQ_NCCL_CONFIG_MAGIC, EMBQ_NCCL_CONFIG_VERSION, 0};
  (void)nccl.ncclGetUniqueId(&id);
  for (int rank = 1; rank >= 0; rank--) {
    must(cudaSetDevice(rank));
    words[rank] = zeroed_words();
    (void)nccl.ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config);
  }
  finish_call(comms[0]);
  finish_call(comms[1]);
}

/* Rank 1 sends, and rank 0 receives. */
static void post_message(void *comms[2], int *words[2], int rank, size_t bytes) {
  (void)nccl.ncclGroupStart();
  (void)(rank ? nccl.ncclSend(words[1], bytes, EMBQ_NCCL_BYTE, 0, comms[1], NULL)
              : nccl.ncclRecv(words[0], bytes, EMBQ_NCCL_BYTE, 1, comms[0], NULL));
  (void)nccl.ncclGroupEnd();
}

static void pass_message(void *comms[2], int *words[2], size_t received_bytes) {
  post_message(comms, words, 0, received_bytes);
  post_message(comms, words, 1, BYTES);
  finish_call(comms[0]);
  finish_call(comms[1]);
}

HOST_BUG(nccl_ends_disagree_on_a_size, "but rank 0 receives") {
  void *comms[2];
  int *words[2];
  start_ranks(comms, words);
  pass_message(comms, words, BYTES - planted);
}

/* Rank 0 of each of two communicators receives in a stream of its own. */
static void use_two_communicators(bool orders_streams) {
  void *comms[2][2];
  int *words[2][2];
  for (int pair = 0; pair < 2; pair++)
    start_ranks(comms[pair], words[pair]);
  for (int pair = 0; pair < 2; pair++) {
    cudaStream_t stream = orders_streams ? NULL : new_stream();
    (void)nccl.ncclGroupStart();
    (void)nccl.ncclRecv(words[pair][0], BYTES, EMBQ_NCCL_BYTE, 1, comms[pair][0], stream);
    (void)nccl.ncclGroupEnd();
    post_message(comms[pair], words[pair], 1, BYTES);
    finish_call(comms[pair][0]);
    finish_call(comms[pair][1]);
  }
}

HOST_BUG(two_communicators_work_in_unordered_streams, "in no order") {
  use_two_communicators(!planted);
}

HOST_BUG(two_communicators_lack_the_implicit_order, "in no order") {
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", planted ? "0" : "1", 1);
  use_two_communicators(false);
}

HOST_BUG(nccl_message_has_one_end, "deadlock") {
  setenv("CUDASIM_PATIENCE", "1", 1);
  void *comms[2];
  int *words[2];
  start_ranks(comms, words);
  pass_message(comms, words, BYTES);
  if (planted)
    post_message(comms, words, 0, BYTES);
  finish_call(comms[0]);
}

HOST_BUG(nccl_is_called_while_it_is_in_progress, "in progress") {
  void *comms[2];
  int *words[2];
  start_ranks(comms, words);
  post_message(comms, words, 0, BYTES);
  if (planted)
    post_message(comms, words, 0, BYTES);
}

HOST_BUG(consumer_is_launched_before_nccl_has_queued_its_work, "a wrong result") {
  void *comms[2];
  int *words[2];
  start_ranks(comms, words);
  post_message(comms, words, 0, BYTES);
  post_message(comms, words, 1, BYTES);
  if (!planted)
    finish_call(comms[0]);
  add_one(words[0], NULL);
  finish_call(comms[0]);
  finish_call(comms[1]);
  int result[BUG_WORDS];
  must(cudaMemcpyAsync(result, words[0], BYTES, cudaMemcpyDeviceToHost, NULL));
  must(cudaStreamSynchronize(NULL));
  must_be_right(result[0] == 1);
}

HOST_BUG(capture_leaves_a_stream_unjoined, "cudaErrorStreamCaptureUnjoined") {
  int *words = zeroed_words();
  cudaStream_t origin = new_stream();
  cudaStream_t side = new_stream();
  cudaEvent_t event;
  cudaGraph_t graph;
  must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  must(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  must(cudaEventRecord(event, origin));
  must(cudaStreamWaitEvent(side, event, 0));
  add_one(words, side);
  must(cudaEventRecord(event, side));
  if (!planted)
    must(cudaStreamWaitEvent(origin, event, 0));
  must(cudaStreamEndCapture(origin, &graph));
}
