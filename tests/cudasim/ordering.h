// Which accesses to memory are ordered before which.
//
// Work runs one piece at a time, and every stretch of a thread between two barriers gets the next
// stamp. So comparing a stamp with the first ones of the running phase, block and operation shows
// where it came from. Operations of different streams are ordered by vector clocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace cudasim {

using Stamp = uint32_t; // 0 is no access

// For each stream, how many of its operations are known to be over.
using Clock = std::map<int64_t, int64_t>;

void merge(Clock &into, const Clock &other);

// `clock` counts the operation itself, and outlives it.
void begin_operation(int64_t stream, const Clock &clock);
void begin_block();
void begin_phase(int threads);

// A kernel may learn through memory that other work has ended. If it reads what another kernel's
// atomic stored, then whatever follows the reader also follows all that came before the writer.
void release_at(const void *address);
void acquire_from(const void *address, size_t bytes);

struct Stamps {
  Stamp operation; // the first of each
  Stamp block;
  Stamp phase;
  Stamp own; // of the running thread
};

extern Stamps stamps;

bool operation_is_over(Stamp earlier);

// Whether nothing orders an earlier access before what is running now.
inline bool is_concurrent(Stamp earlier) {
  if (earlier == 0 || earlier == stamps.own)
    return false;
  if (earlier >= stamps.block)
    return earlier >= stamps.phase;
  return earlier >= stamps.operation || !operation_is_over(earlier);
}

// Completes "conflicts with a write by ...".
const char *describe_concurrent(Stamp earlier);

} // namespace cudasim
