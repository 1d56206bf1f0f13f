// NCCL's sends and receives, among threads and processes. As in NCCL:
//
// - two ranks may share a GPU only if their NCCL_HOSTID differs;
// - a nonblocking communicator queues a group only after it has been polled, and takes no other
//   call until then;
// - the first message between two ranks waits until both have asked for it;
// - a group holds its stream up until each of its messages has been posted at both ends;
// - freeing memory may wait for the GPUs of the communicator's other ranks too;
// - after an abort, a group that was queued still sends, and what it receives is junk;
// - aborting or destroying waits for the graphs that captured the communicator.
#include "tests/cudasim/machine.h"
#include "tests/cudasim/memory.h"
#include "tests/cudasim/stand_ins.h"
#include "tests/cudasim/streams.h"
#include "tests/cudasim/world.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

namespace cudasim {
namespace {

constexpr int SYSTEM_ERROR = 2;
constexpr int INVALID_ARGUMENT = 4;
constexpr int REMOTE_ERROR = 6;
constexpr int POLLS_BEFORE_QUEUEING = 2;

struct Message {
  char *data;
  size_t bytes;
  int peer;
  bool is_send;
};

struct Comm : std::enable_shared_from_this<Comm> {
  std::shared_ptr<World> world;
  int rank = 0;
  int device = 0;
  bool blocking = false;
  bool aborted = false;
  int state = EMBQ_NCCL_IN_PROGRESS;
  int polls = 0;
  std::vector<Message> group;
  cudaStream_t stream = nullptr;
  std::shared_ptr<int> graph_holds = std::make_shared<int>();

  End end(const Message &message) const { return {rank, message.peer, message.is_send}; }
  Channel &channel(const Message &message) const { return world->channel(end(message)); }
};

std::map<void *, std::shared_ptr<Comm>> comms;
uint32_t dead_devices;
const char *last_error = "";
thread_local int group_depth;
thread_local Comm *grouped;

Comm &find(void *handle) {
  const auto found = comms.find(handle);
  if (found == comms.end())
    fatal("an NCCL communicator is used after it was aborted or destroyed");
  return *found->second;
}

Comm &find_ready(void *handle) {
  Comm &comm = find(handle);
  if (comm.state == EMBQ_NCCL_IN_PROGRESS)
    fatal("an NCCL communicator is used while its last call is in progress");
  return comm;
}

void post(const Comm &comm, const std::vector<Message> &messages) {
  const OpenDevice open(comm.device);
  for (const Message &message : messages) {
    const size_t sent = message.is_send ? message.bytes : 0;
    if (sent > 0)
      check_device_access(Access::copy_out, message.data, sent);
    comm.world->post(comm.end(message), message.data, sent);
    counts.nccl_sent_bytes[comm.device] += int64_t(sent);
  }
}

bool can_finish(const Comm &comm, const std::vector<Message> &messages) {
  comm.world->catch_up();
  return comm.aborted || std::all_of(messages.begin(), messages.end(), [&](const Message &message) {
           const Channel &channel = comm.channel(message);
           return message.is_send ? channel.unmatched_sends <= 0 : !channel.in_flight.empty();
         });
}

// Words that could be offsets or ids, of this message or another, and some far outside any.
void fill_with_junk(const Message &message) {
  for (size_t at = 0; at + 4 <= message.bytes; at += 4) {
    const uint32_t scrambled = uint32_t(at + 4) * 0x9e3779b9U;
    const uint32_t word = scrambled >> at / 4 % 5 * 6;
    memcpy(message.data + at, &word, sizeof word);
  }
}

void finish(const Comm &comm, const std::vector<Message> &messages) {
  const OpenDevice open(comm.device);
  for (const Message &message : messages) {
    if (message.is_send)
      continue;
    check_device_access(Access::write, message.data, message.bytes);
    if (comm.aborted) {
      fill_with_junk(message);
      continue;
    }
    auto &in_flight = comm.channel(message).in_flight;
    if (in_flight.front().size() != message.bytes)
      fatal("rank %d sends %zu bytes, but rank %d receives %zu", message.peer,
            in_flight.front().size(), comm.rank, message.bytes);
    memcpy(message.data, in_flight.front().data(), message.bytes);
    in_flight.pop_front();
    counts.nccl_received_bytes[comm.device] += int64_t(message.bytes);
  }
}

void queue_group(Comm &comm) {
  const auto self = comm.shared_from_this();
  const auto messages = std::make_shared<std::vector<Message>>(std::move(comm.group));
  const auto hold = is_capturing(comm.stream) ? comm.graph_holds : nullptr;
  enqueue_exchange(
      comm.device, &comm, comm.stream, [self, messages, hold] { post(*self, *messages); },
      [=] { return can_finish(*self, *messages); }, [=] { finish(*self, *messages); });
  comm.group.clear();
}

int state_of(Comm &comm) {
  comm.world->catch_up();
  std::set<std::pair<size_t, int>> devices;
  for (const auto &[rank, member] : comm.world->members) {
    devices.emplace(member.host, member.device);
    if (dead_devices >> member.device & 1)
      return last_error = "a connection was closed by its peer", REMOTE_ERROR;
  }
  if (devices.size() < comm.world->members.size())
    return last_error = "Duplicate GPU detected", EMBQ_NCCL_INVALID_USAGE;
  const bool is_connected =
      std::all_of(comm.group.begin(), comm.group.end(), [&](const Message &message) {
        return comm.channel(message).sender_asked && comm.channel(message).receiver_asked;
      });
  if (comm.state != EMBQ_NCCL_IN_PROGRESS || ++comm.polls < POLLS_BEFORE_QUEUEING ||
      !is_connected || int(devices.size()) < comm.world->ranks)
    return comm.state;
  if (!comm.group.empty())
    queue_group(comm);
  return comm.state = EMBQ_NCCL_SUCCESS;
}

int begin_call(Comm &comm) {
  comm.polls = 0;
  int state = comm.state = EMBQ_NCCL_IN_PROGRESS;
  if (comm.blocking)
    wait_until([&] { return (state = state_of(comm)) != EMBQ_NCCL_IN_PROGRESS; },
               "a blocking NCCL call waits for a peer that does not make it");
  return state;
}

int ncclGetVersion(int *version) {
  const char *given = getenv("CUDASIM_NCCL_VERSION");
  *version = given ? int(strtol(given, nullptr, 10)) : 22809;
  return EMBQ_NCCL_SUCCESS;
}

int ncclGetUniqueId(embq_nccl_id *id) {
  const auto lock = lock_machine();
  World::create(id);
  return EMBQ_NCCL_SUCCESS;
}

int ncclCommInitRankConfig(void **handle, int ranks, embq_nccl_id id, int rank,
                           embq_nccl_config *config) {
  const auto lock = lock_machine();
  *handle = nullptr;
  const std::shared_ptr<World> world = World::find(id);
  if (!world)
    return last_error = "the process that made the id is gone", SYSTEM_ERROR;
  world->catch_up();
  if (config->magic != EMBQ_NCCL_CONFIG_MAGIC || (world->ranks && world->ranks != ranks))
    return last_error = "a bad config, or another number of ranks", INVALID_ARGUMENT;
  world->join(rank, ranks, use_current_device());
  const auto comm = std::make_shared<Comm>();
  comm->world = world;
  comm->rank = rank;
  comm->device = use_current_device();
  comm->blocking = config->blocking;
  comms[ *handle = comm.get()] = comm;
  return begin_call(*comm);
}

template <class Field>
int describe(void *handle, int *answer, Field field) {
  const auto lock = lock_machine();
  *answer = field(find_ready(handle));
  return EMBQ_NCCL_SUCCESS;
}

int ncclCommCount(void *handle, int *ranks) {
  return describe(handle, ranks, [](const Comm &comm) { return comm.world->ranks; });
}

int ncclCommUserRank(void *handle, int *rank) {
  return describe(handle, rank, [](const Comm &comm) { return comm.rank; });
}

int ncclCommCuDevice(void *handle, int *device) {
  return describe(handle, device, [](const Comm &comm) { return comm.device; });
}

int ncclCommGetAsyncError(void *handle, int *state) {
  const auto lock = lock_machine();
  *state = state_of(find(handle));
  return EMBQ_NCCL_SUCCESS;
}

int dispose(void *handle, bool aborts) {
  const auto lock = lock_machine();
  Comm &comm = aborts ? find(handle) : find_ready(handle);
  use_current_device(); // NCCL ends by setting the device that it found
  comm.aborted = aborts;
  forget_exchanges(comm.device, &comm);
  (aborts ? counts.nccl_aborts : counts.nccl_destroys)++;
  wait_until([&] { return comm.graph_holds.use_count() == 1; },
             "NCCL waits for a graph that captured its communicator to be destroyed");
  comms.erase(handle);
  counts.nccl_disposed++;
  return EMBQ_NCCL_SUCCESS;
}

int ncclCommAbort(void *handle) {
  return dispose(handle, true);
}

int ncclCommDestroy(void *handle) {
  return dispose(handle, false);
}

int ncclGroupStart() {
  group_depth++;
  return EMBQ_NCCL_SUCCESS;
}

int ncclGroupEnd() {
  const auto lock = lock_machine();
  if (--group_depth != 0)
    fatal("an NCCL group is nested, or ends without having started");
  Comm *comm = grouped;
  grouped = nullptr;
  if (!comm)
    return EMBQ_NCCL_SUCCESS;
  counts.nccl_groups++;
  counts.nccl_threads += !comm->blocking;
  for (const Message &message : comm->group) {
    const Channel &channel = comm->channel(message);
    if (message.is_send ? channel.sender_asked : channel.receiver_asked)
      continue;
    counts.nccl_connections++;
    comm->world->ask(comm->end(message));
  }
  return begin_call(*comm);
}

int add_message(Message message, int type, void *handle, void *stream) {
  const auto lock = lock_machine();
  Comm &comm = find_ready(handle);
  const auto queue = static_cast<cudaStream_t>(stream);
  if (group_depth == 0 || type != EMBQ_NCCL_BYTE ||
      (grouped && (grouped != &comm || comm.stream != queue)))
    fatal("only groups of bytes, on one communicator and one stream, are simulated");
  if (queue == cudaStreamPerThread && !comm.blocking)
    fatal("NCCL's own thread would take cudaStreamPerThread for another stream");
  if (std::any_of(comm.group.begin(), comm.group.end(), [&](const Message &other) {
        return other.peer == message.peer && other.is_send == message.is_send;
      }))
    fatal("NCCL before 2.29 can hang on two messages to one peer in a group");
  if (device_of(message.data) != comm.device || device_of_stream(comm.device, queue) != comm.device)
    fatal("an NCCL message's memory or stream is not of its communicator's device");
  if (message.peer < 0 || message.peer >= comm.world->ranks)
    return last_error = "there is no such peer", INVALID_ARGUMENT;
  grouped = &comm;
  comm.stream = queue;
  comm.group.push_back(message);
  return EMBQ_NCCL_SUCCESS;
}

int ncclSend(const void *data, size_t count, int type, int peer, void *comm, void *stream) {
  return add_message({static_cast<char *>(const_cast<void *>(data)), count, peer, true}, type, comm,
                     stream);
}

int ncclRecv(void *data, size_t count, int type, int peer, void *comm, void *stream) {
  return add_message({static_cast<char *>(data), count, peer, false}, type, comm, stream);
}

const char *ncclGetErrorString(int result) {
  return result == REMOTE_ERROR ? "remote process exited or there was a network error"
                                : "NCCL error";
}

const char *ncclGetLastError(void *) {
  const auto lock = lock_machine();
  return last_error;
}

} // namespace

uint32_t devices_joined_by_nccl(int device) {
  uint32_t joined = 1U << device;
  for (const auto &[handle, comm] : comms)
    if (comm->device == device && !comm->aborted)
      for (const auto &[rank, member] : comm->world->members)
        joined |= unsigned(comm->world->is_local(rank)) << member.device;
  return joined;
}

} // namespace cudasim

using namespace cudasim;

const cudasim_nccl cudasim_nccl_functions = {EMBQ_FOR_EACH_NCCL_FUNCTION(CUDASIM_LIST_FUNCTION)};

void cudasim_kill_rank(int device) {
  const auto lock = lock_machine();
  dead_devices |= 1U << device;
}
