/* Most of libFuzzer's own mutations break JSON's syntax, and so test only the parser. Half of the
 * time this changes a number or repeats an object instead. */
#include "host/base/random.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

static size_t change_number(embq_random *random, uint8_t *data, size_t size, size_t capacity,
                            size_t start) {
  size_t end = start;
  while (end < size && isdigit(data[end]))
    end++;
  const int64_t power = embq_random_below(random, 2) ? embq_random_below(random, 64) : 0;
  char text[24];
  const size_t length = (size_t)snprintf(text, sizeof text, "%" PRIu64,
                                         (UINT64_C(1) << power) - 1 +
                                             (uint64_t)embq_random_below(random, power ? 3 : 10));
  if (size - (end - start) + length > capacity)
    return size;
  memmove(data + start + length, data + end, size - end);
  memcpy(data + start, text, length);
  return size - (end - start) + length;
}

static size_t repeat_object(uint8_t *data, size_t size, size_t capacity, size_t start) {
  size_t end = start + 1;
  for (int depth = 1; depth > 0 && end < size; end++)
    depth += (data[end] == '{') - (data[end] == '}');
  if (size + end - start + 1 > capacity)
    return size;
  memmove(data + end + 1, data + start, size - start);
  data[end] = ',';
  return size + end - start + 1;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  embq_random random = {seed};
  const int64_t way = size ? embq_random_below(&random, 16) : 15;
  for (size_t at = way < 8 ? (size_t)embq_random_below(&random, (int64_t)size) : size; at < size;
       at++) {
    if (way == 0 && data[at] == '{')
      return repeat_object(data, size, capacity, at);
    if (way > 0 && isdigit(data[at]) && at > 0 && strchr(" [(", data[at - 1]))
      return change_number(&random, data, size, capacity, at);
  }
  return LLVMFuzzerMutate(data, size, capacity);
}
