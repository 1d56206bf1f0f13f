/* Kernels with a bug that can be switched off, for showing that the simulator's checks fire. */
#ifndef CUDASIM_BUGS_H
#define CUDASIM_BUGS_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { BUG_BLOCKS = 2, BUG_THREADS = 64, BUG_WORDS = BUG_BLOCKS * BUG_THREADS };

typedef enum kernel_bug {
  BUG_WRITE_PAST_THE_END, /* without its bug, it adds one to each word */
  BUG_READ_BEFORE_THE_START,
  BUG_MISALIGNED_VECTOR,
  BUG_MISALIGNED_LOAD,
  BUG_SHARED_OVERRUN,
  BUG_SHARED_UNWRITTEN,
  BUG_NO_BARRIER_BEFORE_READING,
  BUG_NO_BARRIER_BEFORE_REUSE,
  BUG_BLOCKS_SHARE_A_WORD,
  BUG_PLAIN_READ_OF_A_COUNTER,
  BUG_DIVERGENT_BARRIER,
  BUG_SHUFFLE_FROM_AN_EXITED_LANE,
  BUG_UNCOALESCED,
  BUG_VECTOR_IN_PIECES
} kernel_bug;

cudaError_t launch_bug(kernel_bug which, bool planted, int *words, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
