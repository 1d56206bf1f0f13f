#include "tests/cudasim/shadow.h"

#include "tests/cudasim/block.h"
#include "tests/cudasim/machine.h"

#include <algorithm>
#include <cstring>

namespace cudasim {

void refuse_access(Access access, const void *address, size_t bytes, const char *reason,
                   const char *detail) {
  const char *verb = access == Access::write    ? "write"
                     : access == Access::atomic ? "read and write"
                                                : "read";
  if (!is_in_kernel)
    fatal("a copy's %s of %zu bytes at %p %s%s", verb, bytes, address, reason, detail);
  fatal("block (%u,%u,%u), thread (%u,%u,%u): a %s of %zu bytes at %p %s%s", running.block.x,
        running.block.y, running.block.z, running.thread.x, running.thread.y, running.thread.z,
        verb, bytes, address, reason, detail);
}

void Shadow::check_cell(Cell &cell, Access access, const void *address, size_t bytes,
                        Stamp lifetime) {
  const auto must_follow = [&](Stamp earlier, const char *conflict) {
    if (earlier >= lifetime && is_concurrent(earlier))
      refuse_access(access, address, bytes, conflict, describe_concurrent(earlier));
  };
  must_follow(cell.writer, "conflicts with a write by ");
  if (access != Access::atomic && access != Access::relaxed_read)
    must_follow(cell.atomic, "conflicts with an atomic by ");
  if (access == Access::write || access == Access::atomic) {
    must_follow(cell.reader, "conflicts with a read by ");
    must_follow(cell.other_reader, "conflicts with a read by ");
  }
  if (access != Access::write && access != Access::copy_out &&
      cell.writer < std::max<Stamp>(lifetime, 1))
    refuse_access(access, address, bytes, "finds memory that nothing has written");

  if (access == Access::write) {
    cell = {stamps.own, 0, 0, 0};
  } else if (access == Access::atomic) {
    cell.atomic = stamps.own;
  } else if (access != Access::relaxed_read) {
    if (cell.reader >= lifetime && is_concurrent(cell.reader))
      cell.other_reader = cell.reader;
    cell.reader = stamps.own;
  }
}

void Shadow::check(Access access, const void *address, size_t offset, size_t bytes,
                   Stamp lifetime) {
  Cell before{};
  Cell after{};
  for (size_t at = offset; at < offset + bytes; at++) {
    auto &page = pages[at / PAGE_CELLS];
    if (!page)
      page = std::make_unique<std::array<Cell, PAGE_CELLS>>();
    Cell &cell = (*page)[at % PAGE_CELLS];
    // Neighbours mostly share their history, and then their verdict.
    if (at == offset || memcmp(&cell, &before, sizeof cell) != 0) {
      before = after = cell;
      check_cell(after, access, address, bytes, lifetime);
    }
    cell = after;
  }
}

} // namespace cudasim
