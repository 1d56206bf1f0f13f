// A GPU's request is one load or store instruction, run by a warp. Here threads run one by one, so
// a request is put together from each thread's nth access from one site since the last barrier.
#include "tests/cudasim/sectors.h"

#include "tests/cudasim/machine.h"
#include "tests/cudasim/ordering.h"
#include "tests/cudasim/threads.h"

#include <set>
#include <tuple>

namespace cudasim {
namespace {

constexpr uintptr_t SECTOR_BYTES = 32;
constexpr Stamp WARP_THREADS = 32;

using Sector = uintptr_t;
using Request = std::tuple<Stamp, const void *, int>; // its warp's first thread, site and turn

// A thread has a new stamp after each barrier.
struct BlockTraffic {
  Stamp block = 0;
  std::map<std::pair<Stamp, const void *>, int> turns;
  std::set<std::pair<Request, Sector>> requested;
  std::set<Sector> touched;
};

uintptr_t counted_start;
BlockTraffic traffic;

} // namespace

size_t counted_bytes;

void count_sectors(const void *site, const void *address, size_t bytes) {
  const auto first = uintptr_t(address);
  if (first - counted_start >= counted_bytes)
    return;
  if (traffic.block != stamps.block)
    traffic = {stamps.block, {}, {}, {}};
  const Stamp warp = stamps.own - (stamps.own - stamps.phase) % WARP_THREADS;
  const Request request = {warp, site, traffic.turns[{stamps.own, site}]++};
  for (Sector sector = first / SECTOR_BYTES; sector * SECTOR_BYTES < first + bytes; sector++) {
    counts.sectors_requested += traffic.requested.insert({request, sector}).second;
    counts.sectors_touched += traffic.touched.insert(sector).second;
  }
}

} // namespace cudasim

void cudasim_count_sectors(const void *start, int64_t bytes) {
  const auto lock = cudasim::lock_machine();
  cudasim::counted_start = uintptr_t(start);
  cudasim::counted_bytes = size_t(bytes);
  cudasim::counts.sectors_requested = 0;
  cudasim::counts.sectors_touched = 0;
}
