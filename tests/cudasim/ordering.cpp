#include "tests/cudasim/ordering.h"

#include "tests/cudasim/machine.h"

#include <algorithm>
#include <vector>

namespace cudasim {
namespace {

struct PastOperation {
  Stamp first;
  int64_t stream;
  int64_t number; // within its stream, from 1
};

std::vector<PastOperation> history;
const Clock *running_clock;
Stamp next_stamp = 1;
Stamp all_over_before; // while this operation runs, no earlier stamp needs looking up

bool is_known_over(const PastOperation &operation) {
  const auto known = running_clock->find(operation.stream);
  return known != running_clock->end() && known->second >= operation.number;
}

} // namespace

Stamps stamps;

void merge(Clock &into, const Clock &other) {
  auto at = into.begin();
  for (const auto &[stream, number] : other) {
    at = into.try_emplace(at, stream, number);
    at->second = std::max(at->second, number);
    ++at;
  }
}

void begin_operation(int64_t stream, const Clock &clock) {
  static Clock latest; // the last operation that each stream has run
  running_clock = &clock;
  const bool follows_all = std::all_of(latest.begin(), latest.end(), [](const auto &last) {
    return is_known_over({0, last.first, last.second});
  });
  all_over_before = follows_all ? next_stamp : 0;
  latest[stream] = clock.at(stream);
  history.push_back({next_stamp, stream, clock.at(stream)});
  stamps.operation = next_stamp;
  begin_block();
  begin_phase(1);
}

void begin_block() {
  stamps.block = next_stamp;
}

void begin_phase(int threads) {
  stamps.phase = stamps.own = next_stamp;
  if (__builtin_add_overflow(next_stamp, threads, &next_stamp))
    fatal("this process has run more threads than can be told apart; use smaller cases");
}

bool operation_is_over(Stamp earlier) {
  if (earlier < all_over_before)
    return true;
  const auto after = std::partition_point(history.begin(), history.end(),
                                          [=](const auto &past) { return past.first <= earlier; });
  return is_known_over(after[-1]);
}

const char *describe_concurrent(Stamp earlier) {
  if (earlier >= stamps.phase)
    return "another thread of the block, with no barrier between: a race";
  return earlier >= stamps.operation ? "another block: a race"
                                     : "work in another stream: a missing wait";
}

} // namespace cudasim
