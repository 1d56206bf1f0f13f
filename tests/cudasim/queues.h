// The insides of streams, events and graphs.
#pragma once

#include "tests/cudasim/ordering.h"
#include "tests/cudasim/streams.h"

#include <deque>
#include <memory>
#include <set>
#include <thread>
#include <vector>

namespace cudasim {

struct Task {
  Work work;
  std::function<bool()> can_start; // set only in an exchange
  cudaEvent_t event = nullptr;     // that a replay records here
};

struct Capture {
  std::vector<Task> nodes;
  std::thread::id thread = std::this_thread::get_id();
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  int64_t origin = 0;
  std::set<int64_t> unjoined; // streams with work that the origin has yet to wait for
  bool spoiled = false;
};

} // namespace cudasim

struct CUstream_st {
  struct Operation {
    cudasim::Clock clock; // what must be over before it, and itself
    cudasim::Task task;
  };

  int64_t id = 0;
  int device = 0;
  bool destroyed = false;
  bool blocking = true; // it takes turns with its device's legacy stream
  unsigned long long serial = 0;
  int64_t started = 0;
  cudasim::Clock clock;
  std::deque<Operation> queue;
  std::shared_ptr<cudasim::Capture> capture;
};

namespace cudasim {

// Indexed by id. The first ones are the devices' default streams.
extern std::deque<CUstream_st> streams;

CUstream_st &resolve(cudaStream_t handle);
void add_task(CUstream_st &stream, Task task);

// Before any use of a stream. The legacy one cannot follow a blocking stream that is capturing, and
// trying spoils the capture.
cudaError_t admit(const CUstream_st &stream);
bool is_unusable(const CUstream_st &stream);

// Orders what comes next in a legacy stream after the blocking ones' work, and the other way round.
void follow_implicitly(CUstream_st &stream);

// Runs what `clock` counts as far as it can, and returns whether all of it is over.
bool try_to_reach(const Clock &clock);

// The same, for as long as it takes.
void wait_for(Clock clock);

bool has_been_reached(const Clock &clock);

} // namespace cudasim
