// Who last touched each byte, which shows races, missing waits and reads of what nobody wrote.
#pragma once

#include "tests/cudasim/ordering.h"

#include <array>
#include <memory>
#include <vector>

namespace cudasim {

enum class Access {
  read,
  write,
  atomic,
  copy_out,    // may carry unwritten padding along
  relaxed_read // may meet an atomic
};

// Aborts, saying what the running thread or copy was doing.
[[noreturn]] void refuse_access(Access access, const void *address, size_t bytes,
                                const char *reason, const char *detail = "");

// Its pages are made at first touch, so a huge allocation costs only what is used of it.
class Shadow {
public:
  explicit Shadow(size_t bytes) : pages(bytes / PAGE_CELLS + 1) {}

  // Accesses with stamps before `lifetime` are forgotten: shared memory starts anew in each block.
  void check(Access access, const void *address, size_t offset, size_t bytes, Stamp lifetime = 0);

private:
  struct Cell {
    Stamp writer;
    Stamp atomic;
    Stamp reader;
    Stamp other_reader; // one that was concurrent with a later reader
  };

  static constexpr size_t PAGE_CELLS = 4096;

  static void check_cell(Cell &cell, Access access, const void *address, size_t bytes,
                         Stamp lifetime);

  std::vector<std::unique_ptr<std::array<Cell, PAGE_CELLS>>> pages;
};

} // namespace cudasim
