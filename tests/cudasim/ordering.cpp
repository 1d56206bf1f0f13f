#include "tests/cudasim/ordering.h"

#include "tests/cudasim/machine.h"

#include <algorithm>
#include <memory>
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

std::map<const char *, std::shared_ptr<const Clock>> releases;
std::shared_ptr<const Clock> own_release; // of the running operation
const Clock *last_acquired;
// By stream and operation: all that it and the stream's earlier ones have learned.
std::map<int64_t, std::map<int64_t, Clock>> acquired;

const Clock &with_acquired(int64_t stream, const Clock &clock) {
  static Clock whole;
  if (acquired.empty())
    return clock;
  whole = clock;
  for (const auto &[id, learned] : acquired) {
    const auto known = clock.find(id);
    const auto after =
        learned.upper_bound(known == clock.end() ? 0 : known->second - (id == stream));
    if (after != learned.begin())
      merge(whole, std::prev(after)->second);
  }
  return whole;
}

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
  running_clock = &with_acquired(stream, clock);
  own_release = nullptr;
  last_acquired = nullptr;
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

void release_at(const void *address) {
  if (!own_release) {
    Clock earlier = *running_clock;
    earlier[history.back().stream]--;
    own_release = std::make_shared<const Clock>(std::move(earlier));
  }
  releases[static_cast<const char *>(address)] = own_release;
}

void acquire_from(const void *address, size_t bytes) {
  const char *first = static_cast<const char *>(address);
  for (auto found = releases.lower_bound(first);
       found != releases.end() && found->first < first + bytes; ++found) {
    if (found->second.get() == last_acquired)
      continue;
    auto &learned = acquired[history.back().stream];
    const Clock none;
    const Clock &before = learned.empty() ? none : learned.rbegin()->second;
    merge(learned.try_emplace(history.back().number, before).first->second, *found->second);
    last_acquired = found->second.get();
  }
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
