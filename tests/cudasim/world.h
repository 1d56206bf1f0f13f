// What the ranks of one NCCL id know of each other: who has joined, and their messages.
//
// Each process has a copy. Changes that another process needs also go to a log in memory, which the
// maker of the id holds and the others open through /proc.
#pragma once

#include "embq/communicator.h"

#include <sys/types.h>

#include <deque>
#include <map>
#include <memory>
#include <vector>

namespace cudasim {

// From one rank to another.
struct Channel {
  bool sender_asked = false;
  bool receiver_asked = false;
  int64_t unmatched_sends = 0;
  std::deque<std::vector<char>> in_flight;
};

struct Member {
  pid_t process;
  int device;
  size_t host; // a hash of NCCL_HOSTID
};

// One rank's end of a channel.
struct End {
  int rank;
  int peer;
  bool is_send;
};

class World {
public:
  static void create(embq_nccl_id *id);

  // Null if the id's maker is gone.
  static std::shared_ptr<World> find(const embq_nccl_id &id);

  explicit World(int log_file) : log(log_file) {}

  void join(int rank, int rank_count, int device);
  void ask(End end);
  // A receive has no bytes.
  void post(End end, const char *data, size_t bytes);

  // Takes in what other processes have done.
  void catch_up();

  Channel &channel(End end);
  bool is_local(int rank) const;

  int ranks = 0;
  std::map<int, Member> members;

private:
  enum class Kind { join, ask, post };

  struct Change {
    Kind kind;
    Member author;
    End end; // of a join, the rank and the number of ranks
    size_t bytes;
  };

  void make(Change change, const char *data);
  void apply(const Change &change, const char *data);

  std::map<std::pair<int, int>, Channel> channels;
  int log; // -1 once all ranks have turned out to be in this process
  off_t read_bytes = 0;
};

} // namespace cudasim
