#include "tests/cudasim/world.h"

#include "tests/cudasim/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

namespace cudasim {
namespace {

struct Id {
  pid_t process;
  int serial;
  int log;
};

std::map<std::pair<pid_t, int>, std::shared_ptr<World>> worlds;

} // namespace

void World::create(embq_nccl_id *id) {
  const Id made = {getpid(), int(worlds.size()), memfd_create("nccl", MFD_CLOEXEC)};
  if (made.log < 0 || fcntl(made.log, F_SETFL, O_APPEND) != 0)
    fatal("cannot make a log for an NCCL id");
  worlds[{made.process, made.serial}] = std::make_shared<World>(made.log);
  *id = {};
  memcpy(id, &made, sizeof made);
}

std::shared_ptr<World> World::find(const embq_nccl_id &id) {
  Id given;
  memcpy(&given, &id, sizeof given);
  std::shared_ptr<World> &world = worlds[{given.process, given.serial}];
  if (world)
    return world;
  const auto path = "/proc/" + std::to_string(given.process) + "/fd/" + std::to_string(given.log);
  const int log = open(path.c_str(), O_RDWR | O_APPEND | O_CLOEXEC);
  return world = log < 0 ? nullptr : std::make_shared<World>(log);
}

Channel &World::channel(End end) {
  return channels[end.is_send ? std::pair(end.rank, end.peer) : std::pair(end.peer, end.rank)];
}

bool World::is_local(int rank) const {
  const auto found = members.find(rank);
  return found != members.end() && found->second.process == getpid();
}

void World::apply(const Change &change, const char *data) {
  const End end = change.end;
  if (change.kind == Kind::join) {
    if (!members.emplace(end.rank, change.author).second)
      fatal("rank %d joins twice with one NCCL id", end.rank);
    ranks = end.peer;
  } else if (change.kind == Kind::ask) {
    (end.is_send ? channel(end).sender_asked : channel(end).receiver_asked) = true;
  } else {
    channel(end).unmatched_sends += end.is_send ? 1 : -1;
    if (change.bytes > 0 && is_local(end.peer))
      channel(end).in_flight.emplace_back(data, data + change.bytes);
  }
}

void World::make(Change change, const char *data) {
  change.author.process = getpid();
  apply(change, data);
  const std::array<iovec, 2> parts = {
      {{&change, sizeof change}, {const_cast<char *>(data), change.bytes}}};
  if (log >= 0 && writev(log, parts.data(), 2) != ssize_t(sizeof change + change.bytes))
    fatal("cannot write to an NCCL id's log");
}

void World::join(int rank, int rank_count, int device) {
  const char *host = getenv("NCCL_HOSTID");
  make({Kind::join,
        {0, device, std::hash<std::string>()(host ? host : "")},
        {rank, rank_count, false},
        0},
       nullptr);
  const auto is_here = [&](const auto &member) { return is_local(member.first); };
  if (std::count_if(members.begin(), members.end(), is_here) == ranks)
    close(std::exchange(log, -1));
}

void World::ask(End end) {
  make({Kind::ask, {}, end, 0}, nullptr);
}

void World::post(End end, const char *data, size_t bytes) {
  make({Kind::post, {}, end, bytes}, data);
}

// A change that is still being written is left for the next time.
void World::catch_up() {
  for (Change change;
       log >= 0 && pread(log, &change, sizeof change, read_bytes) == sizeof change;) {
    std::vector<char> data(change.bytes);
    if (pread(log, data.data(), data.size(), read_bytes + off_t(sizeof change)) !=
        ssize_t(data.size()))
      return;
    read_bytes += off_t(sizeof change + data.size());
    if (change.author.process != getpid())
      apply(change, data.data());
  }
}

} // namespace cudasim
