/* An input that begins with { is a header, a newline and data, and is given what goes before them.
 * Any other is a file as it stands. */
#include "tests/fuzz/support.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *newline = size && *data == '{' ? memchr(data, '\n', size) : NULL;
  const size_t length = newline ? (size_t)(newline + 1 - data) : 0;
  const uint8_t head[] = {
      0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, (uint8_t)length, (uint8_t)(length >> 8)};
  read_source(write_scratch("w.npy", head, newline ? sizeof head : 0, data, size));
  return 0;
}
