// Device and pinned memory. Device memory is closed except while its own device works.
#pragma once

#include "tests/cudasim/shadow.h"

namespace cudasim {

constexpr int NO_DEVICE = -1;

// The device whose memory `address` lies in, whether or not it is allocated.
int device_of(const void *address);

bool is_allocated(const void *address);
bool is_pinned(const void *address, size_t bytes);
bool is_managed(const void *address);

// Checks that a range lies within one live allocation, and that nothing conflicts with the access.
void check_device_access(Access access, const void *address, size_t bytes);

// Opens a device's memory for as long as it lives. NO_DEVICE opens nothing.
class OpenDevice {
public:
  explicit OpenDevice(int index);
  ~OpenDevice();
  OpenDevice(const OpenDevice &) = delete;
  OpenDevice &operator=(const OpenDevice &) = delete;

private:
  int device;
};

} // namespace cudasim
